// Forward projection of neighbouring views onto an upright detector, through patches of the
// volume's planes. A block whose rays differ in their driving axis goes along each in turn.

template <int AXIS>
INLINE void integrate(float (&sum)[DEPTH], const Fused& f, const Bundle& own, bool is_own_axis,
                      Workspace& shared) {
    constexpr float MID_LINE = AXIS == 0 ? MID_Y : MID_X;
    if (!__syncthreads_or(is_own_axis)) return;
    find_edges<AXIS>(f, own, shared);
    const Fan fan = fan_of(f, AXIS, own.b, own.a, own.first);
    for_each_plane<AXIS>(f, shared, [&](float plane, Bounds bounds, const float* patch) {
        const float a = fmaf(plane, fan.da, fan.a);
        if (bounds.lines == 0 || !__any_sync(~0u, is_own_axis && fabsf(a) < MID_LINE + 1.0f))
            return;
        resample(sum, Blend::at(patch, a + (MID_LINE - bounds.line), is_own_axis),
                 fmaf(plane, fan.db, fan.b) + (MID_Z - bounds.first), fan.spacing_at(plane));
    });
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
