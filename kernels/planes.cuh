// Takes a bundle of rays through the volume's planes, with a patch for each.

constexpr int BATCH = 128;

struct Workspace {
    Bounds bounds[BATCH];
    // Of each view's first and last column: a, da, and b and db for the first and the last row.
    float edges[2 * TILE_B][6];
};

INLINE Fan fan_of(const Fused& f, int axis, int slot, int column, int row) {
    const View& view = view_at(f, slot);
    return {view, column - MID_COLUMN, Ray::driven(axis, view, column - MID_COLUMN, row - MID_ROW)};
}

// Finds the bundle's outermost rays, driven along AXIS.
template <int AXIS>
INLINE void find_edges(const Fused& f, const Bundle& own, Workspace& shared) {
    if (threadIdx.x < 2 * TILE_B) {
        const Fan fan = fan_of(f, AXIS, min(own.first_b + threadIdx.x / 2, SLOTS - 1),
                               threadIdx.x % 2 ? own.last_a() + OVERLAP : own.first_a, own.first);
        const float edge[6] = {fan.a,
                               fan.da,
                               fan.b,
                               fan.db,
                               fmaf(DEPTH - 1, fan.spacing, fan.b),
                               fmaf(DEPTH - 1, fan.spacing_change, fan.db)};
        for (int k = 0; k < 6; ++k) shared.edges[threadIdx.x][k] = edge[k];
    }
    __syncthreads();
}

// Then calls `use(plane, bounds, patch)` for each plane, counted from the middle one.
template <int AXIS, typename Use>
INLINE void for_each_plane(const Fused& f, Workspace& shared, Use use) {
    constexpr int PLANES = AXIS == 0 ? NX : NY, LINES = AXIS == 0 ? NY : NX;
    constexpr index_t PLANE_STRIDE = AXIS == 0 ? STRIDE_X : STRIDE_Y,
                      LINE_STRIDE = AXIS == 0 ? STRIDE_Y : STRIDE_X;
    constexpr float MID_PLANE = (PLANES - 1) * 0.5f, MID_LINE = (LINES - 1) * 0.5f;
    for (int begin = 0; begin < PLANES; begin += BATCH) {
        Range across, along;
#pragma unroll 2
        for (const float* edge : shared.edges) {
            const float plane = begin + threadIdx.x - MID_PLANE;
            across.add(fmaf(plane, edge[1], edge[0]) + MID_LINE);
            along.add(fmaf(plane, edge[3], edge[2]) + MID_Z);
            along.add(fmaf(plane, edge[5], edge[4]) + MID_Z);
        }
        if (threadIdx.x < BATCH) shared.bounds[threadIdx.x] = Bounds::around(across, LINES, along);
        __syncthreads();

        const auto fetch = [&](int index, float* patch) {
            Pairs(shared.bounds[index], LINES)
                .fetch(patch, f.source, (begin + index) * PLANE_STRIDE, LINE_STRIDE);
        };
        pipeline(min(PLANES - begin, BATCH), fetch, [&](int index, const float* patch) {
            use(begin + index - MID_PLANE, shared.bounds[index], patch);
        });
    }
}
