// The exact transpose of the forward projection along any trajectory, as a gather.
//
// A ray with direction d, driven along m, misses a voxel by A / d_m and B / d_m on the other axes,
// where A, B and d_m are all linear in the pixel. Its weight is therefore
// length / d_m^2 * max(|d_m| - |A|, 0) * max(|d_m| - |B|, 0). The patch holds each pixel times the
// first factor, for the rays of one driving axis at a time. For a curved detector they are linear
// in the pixel's place on its plane.

// Keeps the other two factors under one, so that an addition can clamp them for free.
constexpr float SCALE = 1.0f / 1024;

// A quantity at a thread's first voxel, and its change to the next.
struct Linear {
    float start, step;

    INLINE float at(float k) const { return fmaf(k, step, start); }
};

// The place on the plane of a patch's pixel. Columns beyond the detector hold only zeros, and might
// never meet the plane.
INLINE float3 flat_pixel(const View& view, const Bounds& bounds, int line, int cell) {
    return flatten(view.curve(), clamp(bounds.line + line, 0.0f, COLUMNS - 1) - MID_COLUMN,
                   bounds.first + cell - MID_ROW);
}

// That of the first pixel in each line of a curved detector's patch.
__shared__ float4 flat_lines[CURVED ? PATCH_LINES : 1];

// How one view's rays of one driving axis pass a thread's voxels.
struct Passage : Curve {
    Linear u, v, w;
    Linear a_du, a_dv, b_du, b_dv;
    float d, d_du, d_dv;  // at the patch's first pixel, or a curved detector's middle
    float2 origin, reach;

    INLINE Passage(const View& view, Axes axes, const Bounds& bounds, float3 p)
        : Curve(view.curve()),
          u{dot(view.u, p.x, p.y, p.z), view.u.z},
          v{dot(view.v, p.x, p.y, p.z), view.v.z},
          w{dot(view.w, p.x, p.y, p.z), view.w.z} {
        origin = {MID_COLUMN - bounds.line, MID_ROW - bounds.first};
        d = SCALE * (CURVED ? axes.along(view.direction)
                            : axes.along(direction_at(view, -origin.x, -origin.y)));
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
        if constexpr (CURVED) {
            const float2 scale = {fast_reciprocal(w.start), fast_reciprocal(w.at(DEPTH - 1))};
            const float first = u.start * scale.x, last = u.at(DEPTH - 1) * scale.y;
            const float height = fmaxf(fabsf(fmaf(v.start, scale.x, this->lift)),
                                       fabsf(fmaf(v.at(DEPTH - 1), scale.y, this->lift)));
            // The patch's margins hold every footprint too.
            reach = {fminf(column_reach(*this, fabsf(first) - fabsf(last - first), reach.x),
                           floorf(2.0f * LINES_BELOW) * 0.5f),
                     fminf(row_reach(*this, height, reach), floorf(2.0f * CELLS_BELOW) * 0.5f)};
        }
    }

    // Sums `columns` x `rows` pixels into each voxel. With constant counts the loops unroll.
    INLINE void gather(float* sums, int columns, int rows) const {
#pragma unroll 2
        for (int index = 0; index < DEPTH; ++index) {
            const float k = index;
            const Shadow shadow({u.at(k), v.at(k), w.at(k)}, *this);
            const float scale = CONE ? fast_reciprocal(shadow.w) : 1.0f;
            const float column = fmaf(shadow.u, scale, origin.x),
                        row = fmaf(shadow.v, scale, origin.y);
            const Floor left(column + (1.0f - 0.5f * columns)), below(row + (1.0f - 0.5f * rows));
            const float* cells = patches + left.index * PATCH_PITCH + below.index;
            const float du = left.value - column, dv = below.value - row;
            float a = fmaf(du, a_du.at(k), dv * a_dv.at(k)),
                  b = fmaf(du, b_du.at(k), dv * b_dv.at(k)),
                  m = fmaf(left.value, d_du, fmaf(below.value, d_dv, d));
            float sum = sums[index * THREADS];
#pragma unroll
            for (int i = 0; i < columns; ++i, a += a_du.at(k), b += b_du.at(k), m += d_du) {
                float rise = 1.0f;
                if constexpr (CURVED) {
                    const float4 line = flat_lines[left.index + i];
                    const float height = fmaf(below.value, line.z, line.y),
                                back = -fast_reciprocal(w.at(k));
                    const float du = fmaf(u.at(k), back, line.x), dv = fmaf(v.at(k), back, height);
                    a = fmaf(du, a_du.at(k), dv * a_dv.at(k));
                    b = fmaf(du, b_du.at(k), dv * b_dv.at(k));
                    m = fmaf(line.x, d_du, fmaf(height, d_dv, d));
                    rise = line.z;
                }
#pragma unroll
                for (int j = 0; j < rows; ++j) {
                    const auto ahead = [&](float value, float change) {
                        return fabsf(j == 0 ? value : fmaf(j * rise, change, value));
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
    float half_u = 0.5f * bounds.lines, half_v = 0.5f * bounds.count;
    float u = bounds.line + half_u - MID_COLUMN, v = bounds.first + half_v - MID_ROW;
    if constexpr (CURVED) {
        // On the plane, its rows are furthest out at their ends or in the detector's middle.
        Range across, along;
        const int lines[] = {0, bounds.lines, min(max(COLUMNS / 2 - bounds.line, 0), bounds.lines)};
#pragma unroll
        for (int corner = 0; corner < 6; ++corner) {
            const float3 flat =
                flat_pixel(view, bounds, lines[corner / 2], corner % 2 ? bounds.count : -1);
            across.add(flat.x);
            along.add(flat.y);
        }
        half_u = 0.5f * (across.high - across.low), u = across.low + half_u;
        half_v = 0.5f * (along.high - along.low), v = along.low + half_v;
    }
    const float3 d = CONE ? at_pixel(view.direction, view.direction_du, view.direction_dv, u, v)
                          : direction_at(view, u, v);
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
                for (int line = threadIdx.x; CURVED && line < bounds.lines; line += THREADS) {
                    const float3 flat = flat_pixel(view, bounds, line, 0);
                    flat_lines[line] = {flat.x, flat.y, flat.z};
                }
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
