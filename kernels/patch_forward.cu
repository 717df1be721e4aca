// Forward projection of neighbouring views onto an upright detector, through patches of the
// volume's planes. A block whose rays differ in their driving axis goes along each in turn.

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

template <int AXIS>
INLINE void integrate(float (&sum)[DEPTH], const Fused& f, const Bundle& own, bool is_own_axis,
                      Workspace& shared) {
    constexpr int PLANES = AXIS == 0 ? NX : NY, LINES = AXIS == 0 ? NY : NX;
    constexpr index_t PLANE_STRIDE = AXIS == 0 ? STRIDE_X : STRIDE_Y,
                      LINE_STRIDE = AXIS == 0 ? STRIDE_Y : STRIDE_X;
    constexpr float MID_PLANE = (PLANES - 1) * 0.5f, MID_LINE = (LINES - 1) * 0.5f;
    if (!__syncthreads_or(is_own_axis)) return;
    if (threadIdx.x < 2 * TILE_B) {
        const Fan fan = fan_of(f, AXIS, min(own.first_b + threadIdx.x / 2, SLOTS - 1),
                               threadIdx.x % 2 ? own.last_a() : own.first_a, own.first);
        const float edge[6] = {fan.a,
                               fan.da,
                               fan.b,
                               fan.db,
                               fmaf(DEPTH - 1, fan.spacing, fan.b),
                               fmaf(DEPTH - 1, fan.spacing_change, fan.db)};
        for (int k = 0; k < 6; ++k) shared.edges[threadIdx.x][k] = edge[k];
    }
    __syncthreads();

    const Fan fan = fan_of(f, AXIS, own.b, own.a, own.first);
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
            const Bounds bounds = shared.bounds[index];
            const float plane = begin + index - MID_PLANE, a = fmaf(plane, fan.da, fan.a);
            if (bounds.lines == 0 || !__any_sync(~0u, is_own_axis && fabsf(a) < MID_LINE + 1.0f))
                return;
            resample(sum, Blend::at(patch, a + (MID_LINE - bounds.line), is_own_axis),
                     fmaf(plane, fan.db, fan.b) + (MID_Z - bounds.first), fan.spacing_at(plane));
        });
    }
}

INLINE void run(const Fused& f) {
    __shared__ Workspace shared;
    const Bundle own;
    const auto ray = [&](int k) {
        return Ray::through<true>(view_at(f, own.b), own.a - MID_COLUMN, own.first + k - MID_ROW);
    };
    const int axis = ray(0).axis;
    float sum[DEPTH] = {}, coverage[DEPTH] = {};
    integrate<0>(sum, f, own, axis == 0, shared);
    integrate<1>(sum, f, own, axis == 1, shared);
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) sum[k] *= ray(k).length;
    own.finish(f, sum, coverage);
}
