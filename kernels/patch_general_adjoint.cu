// The exact transpose of the forward projection along any trajectory, as a gather.
//
// A ray with direction d, driven along m, misses a voxel by A / d_m and B / d_m on the other axes,
// where A, B and d_m are all linear in the pixel. Its weight is therefore
// length / d_m^2 * max(|d_m| - |A|, 0) * max(|d_m| - |B|, 0). The patch holds each pixel times the
// first factor, for the rays of one driving axis at a time.

// Keeps the other two factors under one, so that an addition can clamp them for free.
constexpr float SCALE = 1.0f / 1024;

// A quantity at a thread's first voxel, and its change to the next.
struct Linear {
    float start, step;

    INLINE float at(float k) const { return fmaf(k, step, start); }
};

// How one view's rays of one driving axis pass a thread's voxels.
struct Passage {
    Linear u, v, w;
    Linear a_du, a_dv, b_du, b_dv;
    float d, d_du, d_dv;  // at the patch's first pixel
    float2 origin, reach;

    INLINE Passage(const View& view, Axes axes, const Bounds& bounds, float3 p)
        : u{dot(view.u, p.x, p.y, p.z), view.u.z},
          v{dot(view.v, p.x, p.y, p.z), view.v.z},
          w{dot(view.w, p.x, p.y, p.z), view.w.z} {
        origin = {MID_COLUMN - bounds.line, MID_ROW - bounds.first};
        d = SCALE * axes.along(direction_at(view, -origin.x, -origin.y));
        d_du = SCALE * axes.along(view.direction_du);
        d_dv = SCALE * axes.along(view.direction_dv);

        // The direction of the ray through the voxel, times the voxel's depth over the volume's.
        const auto heading = [&](float u, float v, float w) {
            const float4 d = view.direction;
            const float scale = SCALE * reciprocal(view.w.w);
            return at_pixel({w * scale * d.x, w * scale * d.y, w * scale * d.z, 0.0f},
                            view.direction_du, view.direction_dv, u * scale, v * scale);
        };
        const float3 start = heading(u.start, v.start, w.start),
                     step = heading(u.step, v.step, w.step);
        const auto miss = [&](float4 shift, Linear& a, Linear& b) {
            const float along = axes.along(shift), first = axes.first(shift),
                        second = axes.second(shift);
            a = {first * axes.along(start) - along * axes.first(start),
                 first * axes.along(step) - along * axes.first(step)};
            b = {second * axes.along(start) - along * axes.second(start),
                 second * axes.along(step) - along * axes.second(step)};
        };
        miss(view.point_du, a_du, b_du);
        miss(view.point_dv, a_dv, b_dv);

        const float nearest = fminf(w.start, w.at(DEPTH - 1)) - fabsf(axes.first(view.w)) -
                              fabsf(axes.second(view.w));
        const auto reach_of = [&](float4 row, Linear line) {
            const auto at = [&](float k) {
                const float pixel = line.at(k) * fast_reciprocal(w.at(k));
                return fabsf(axes.first(row) - pixel * axes.first(view.w)) +
                       fabsf(axes.second(row) - pixel * axes.second(view.w));
            };
            return fmaxf(at(0), at(DEPTH - 1)) * fast_reciprocal(nearest);
        };
        reach = {reach_of(view.u, u), reach_of(view.v, v)};
    }

    // Sums `columns` x `rows` pixels into each voxel. With constant counts the loops unroll.
    INLINE void gather(float* sums, int columns, int rows) const {
#pragma unroll 2
        for (int index = 0; index < DEPTH; ++index) {
            const float k = index, scale = CONE ? fast_reciprocal(w.at(k)) : 1.0f;
            const float column = fmaf(u.at(k), scale, origin.x),
                        row = fmaf(v.at(k), scale, origin.y);
            const Floor left(column + (1.0f - 0.5f * columns)), below(row + (1.0f - 0.5f * rows));
            const float* cells = patches + left.index * PATCH_PITCH + below.index;
            const float du = left.value - column, dv = below.value - row;
            float a = fmaf(du, a_du.at(k), dv * a_dv.at(k)),
                  b = fmaf(du, b_du.at(k), dv * b_dv.at(k)),
                  m = fmaf(left.value, d_du, fmaf(below.value, d_dv, d));
            float sum = sums[index * THREADS];
#pragma unroll
            for (int i = 0; i < columns; ++i, a += a_du.at(k), b += b_du.at(k), m += d_du) {
#pragma unroll
                for (int j = 0; j < rows; ++j) {
                    const auto ahead = [&](float value, float change) {
                        return fabsf(j == 0 ? value : fmaf(j, change, value));
                    };
                    const float driving = ahead(m, d_dv);
                    sum = fmaf(__saturatef(driving - ahead(a, a_dv.at(k))) *
                                   __saturatef(driving - ahead(b, b_dv.at(k))),
                               cells[i * PATCH_PITCH + j], sum);
                }
            }
            sums[index * THREADS] = sum;
        }
    }
};

// Whether any ray of a patch may be driven along an axis.
INLINE bool may_drive(Axes axes, const View& view, const Bounds& bounds) {
    const float half_u = 0.5f * bounds.lines, half_v = 0.5f * bounds.count;
    const float3 d =
        direction_at(view, bounds.line + half_u - MID_COLUMN, bounds.first + half_v - MID_ROW);
    const auto size = [&](float d, float du, float dv, float sign) {
        return fabsf(d) + sign * (half_u * fabsf(du) + half_v * fabsf(dv));
    };
    const float4 du = view.direction_du, dv = view.direction_dv;
    return TIE * TIE * TIE * size(axes.along(d), axes.along(du), axes.along(dv), 1.0f) >=
           fmaxf(size(axes.first(d), axes.first(du), axes.first(dv), -1.0f),
                 size(axes.second(d), axes.second(du), axes.second(dv), -1.0f));
}

// How many pixels the warp's widest footprint holds.
INLINE int taps_within(float reach) {
    int taps = 2;
    while (__any_sync(~0u, 2.0f * reach > taps)) ++taps;
    return taps;
}

INLINE void run(const Fused& f) {
    // The sums are shared too, so that the loop over voxels need not be unrolled.
    __shared__ float sums[DEPTH][THREADS];
    __shared__ Landing landings[BATCH];
    const Bundle own;
    for (int k = 0; k < DEPTH; ++k) sums[k][threadIdx.x] = 0.0f;
    const int2 slots = slots_seeing(f, own);
    for (int first_slot = slots.x; first_slot < slots.y; first_slot += BATCH) {
        land(f, own, first_slot, landings);
#pragma unroll 1
        for (int index = 0; index < min(slots.y - first_slot, BATCH); ++index) {
            const Bounds bounds = landings[index].bounds;
            if (bounds.lines == 0) continue;
            const View& view = view_at(f, f.view(first_slot + index));
            for (int axes = __ballot_sync(~0u, may_drive({min(lane_index(), 2)}, view, bounds)) & 7;
                 axes != 0; axes &= axes - 1) {
                const Axes driving = {__ffs(axes) - 1};
                __syncthreads();
                fetch_patch(f, first_slot + index, bounds, patches);
                await_fetches();
                weigh(bounds, patches, [&](int column, float v) {
                    const float u = column - MID_COLUMN;
                    const Ray ray = Ray::through<false>(view, u, v);
                    const float inverse = reciprocal(SCALE * ray.along(direction_at(view, u, v)));
                    return ray.axis == driving.axis ? ray.length * inverse * inverse : 0.0f;
                });
                __syncthreads();
                const Passage passage(view, driving, bounds, start_of(own));
                const int columns = taps_within(passage.reach.x),
                          rows = taps_within(passage.reach.y);
                float* own_sums = sums[0] + threadIdx.x;
                if (columns == 2 && rows == 2)
                    passage.gather(own_sums, 2, 2);
                else if (columns == 2 && rows == 3)
                    passage.gather(own_sums, 2, 3);
                else if (columns <= 3 && rows <= 3)
                    passage.gather(own_sums, 3, 3);
                else
                    passage.gather(own_sums, columns, rows);
            }
        }
        __syncthreads();
    }
    float sum[DEPTH], coverage[DEPTH] = {};
    for (int k = 0; k < DEPTH; ++k) sum[k] = sums[k][threadIdx.x];
    own.finish(f, sum, coverage);
}
