// The exact transpose of the backprojection from an upright detector, as a gather through patches
// of the volume's planes.
//
// A line of voxels lands between two columns, and gives both the same numbers but for a factor. So
// a thread takes the lines between its column and the next, gathers each once, and keeps sums for
// both columns. At the end it gets its neighbour's sums for its own.

// The lines' sum, and the right column's part of it. That is summed by parts: before each line, it
// gets the sum so far times the change in its share. So no line's numbers are needed by themselves.
struct Sums {
    float total[DEPTH], right[DEPTH];
    float share;

    INLINE void set_share(float next) {
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            right[k] = fmaf(share - next, total[k], right[k]);
            asm volatile("" : "+f"(right[k]));  // or it is put off, with a copy of the total
        }
        share = next;
    }
};

// Keeps the distance weights under one, as `Transposed` needs them.
INLINE float unit_of(const View& view) { return WEIGHTED ? 0x1p-24f * view.w.w * view.w.w : 1.0f; }

template <int AXIS>
INLINE void add_lines(Sums& sums, const Fused& f, const Bundle& own, Workspace& shared) {
    constexpr int LINES = AXIS == 0 ? NY : NX;
    constexpr float MID_LINE = (LINES - 1) * 0.5f;
    find_edges<AXIS>(f, own, shared);
    const View& view = view_at(f, own.b);
    const View held = view;
    const float4 v = held.v;
    const float column = own.a - MID_COLUMN, row = own.first - MID_ROW, per_row = reciprocal(v.z);
    const float unit = unit_of(view);
    // Two neighbours find the same bits for the ray that they share, so one of them takes each
    // line.
    const Ray sides[2] = {Ray::driven(AXIS, view, column, 0.0f),
                          Ray::driven(AXIS, view, column + 1.0f, 0.0f)};

    for_each_plane<AXIS>(f, shared, [&](float plane, Bounds bounds, const float* patch) {
        if (bounds.lines == 0) return;
        const auto crossing = [&](const Ray& ray) {
            return ceilf(clamp(fmaf(plane, ray.da, ray.a) + MID_LINE, 0.0f, LINES));
        };
        const float one = crossing(sides[0]), other = crossing(sides[1]), end = fmaxf(one, other);
#pragma unroll 1
        for (float line = fminf(one, other); __any_sync(~0u, line < end); line += 1.0f) {
            const bool exists = line < end;
            const float x = AXIS == 0 ? plane : line - MID_LINE,
                        y = AXIS == 0 ? line - MID_LINE : plane;
            const Shadow shadow(held, x, y, 0.0f);
            const float depth = shadow.w, scale = reciprocal(depth);
            const float weight = WEIGHTED ? unit * scale * scale : 1.0f;
            sums.set_share(exists ? __saturatef(fmaf(shadow.u, scale, -column)) : sums.share);
            const float z = fmaf(row, depth, -shadow.v) * per_row;
            const Transposed idle = {SharedArray<float>(patch)},
                             voxels = {SharedArray<float>(patch +
                                                          (int(line) - bounds.line) * PATCH_PITCH),
                                       z + (MID_Z - bounds.first), depth * per_row, weight,
                                       weight * fabsf(v.z) * scale};
            Transposed(exists ? voxels : idle).gather(sums.total);
        }
    });
}

INLINE void run(const Fused& f) {
    __shared__ Workspace shared;
    const Bundle own;
    Sums sums = {};
    // The weights do not depend on the axis, so one serves the whole block.
    if (Ray::through<true>(view_at(f, own.first_b), own.first_a - MID_COLUMN, 0.0f).axis == 0)
        add_lines<0>(sums, f, own, shared);
    else
        add_lines<1>(sums, f, own, shared);
    sums.set_share(0.0f);

    const int a = own.a_of(lane_index()) - own.first_a, b = own.b_of(lane_index()) - own.first_b;
    const float scale = WEIGHTED ? reciprocal(unit_of(view_at(f, own.b))) : 1.0f;
    float* place = patches + (b * TILE_A + a) * 9;
#pragma unroll
    for (int first = 0; first < DEPTH; first += 8) {
#pragma unroll
        for (int k = 0; k < 8; ++k) place[k] = sums.right[first + k];
        __syncthreads();
#pragma unroll
        for (int k = 0; k < 8; ++k) {
            float& sum = sums.total[first + k];
            sum = scale * (sum - place[k] + (a > 0 ? place[k - 9] : 0.0f));
        }
        __syncthreads();
    }
    float coverage[1] = {};
    own.finish(f, sums.total, coverage);
}
