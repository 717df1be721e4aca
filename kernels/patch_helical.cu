// The backprojection of helical FBP, through patches of the detector.

// A warp skips so many voxels of its lines at a time, if a view gives none of them any weight.
constexpr int STRETCH = 4;

INLINE void add_view(float (&sum)[DEPTH], const Landing& landing, const Place* places,
                     const float* patch, float3 p) {
    Weights weights(places, p.x, p.y);
    const float lowest = weights.lowest - p.z, highest = weights.highest - p.z;
    if (!__any_sync(~0u, lowest < DEPTH - 1 && highest > 0.0f)) return;

    const Shadow shadow(landing, p);
    const float scale = reciprocal(shadow.w), step = landing.v.z * scale;
    const float column = fmaf(shadow.u, scale, MID_COLUMN - landing.bounds.line),
                row = fmaf(shadow.v, scale, MID_ROW - landing.bounds.first);
    const Blend blend = Blend::at(patch, column, WEIGHTED ? scale * scale : 1.0f);
    const float factor = UPRIGHT ? blend.weight : 1.0f;
    weights.base *= factor;
#pragma unroll
    for (auto& ramp : weights.ramps)
        ramp = {fmaf(ramp.slope, p.z, ramp.start), ramp.slope, ramp.gain * factor};
#pragma unroll
    for (int first = 0; first < DEPTH; first += STRETCH) {
        if (!__any_sync(~0u, lowest < first + STRETCH - 1 && highest > first)) continue;
#pragma unroll
        for (int k = first; k < first + STRETCH; ++k) {
            const float value =
                UPRIGHT ? blend.between(fmaf(k, step, row)) : Spot(landing, p, k).read(patch);
            sum[k] = fmaf(weights.at(k), value, sum[k]);
        }
    }
}

INLINE void run(const Fused& f) {
    __shared__ Landing landings[BATCH];
    __shared__ Place places[BATCH][PLACES];
    const Bundle own;
    float sum[DEPTH] = {}, coverage[1] = {};
    const int2 slots = slots_seeing(f, own);
    for (int first_slot = slots.x; first_slot < slots.y; first_slot += BATCH) {
        const int count = min(slots.y - first_slot, BATCH);
        // The first warp is busy with the landings.
        if (const int index = threadIdx.x - 32; within(index, count * PLACES)) {
            const View& view = view_at(f, max(f.view(first_slot + index / PLACES), 0));
            places[index / PLACES][index % PLACES] = Place::of(view, index % PLACES);
        }
        land(f, own, first_slot, landings);
        const auto fetch = [&](int index, float* patch) {
            fetch_patch(f, first_slot + index, landings[index].bounds, patch);
        };
        pipeline(count, fetch, [&](int index, const float* patch) {
            const Landing landing = landings[index];
            if (landing.bounds.lines > 0)
                add_view(sum, landing, places[index], patch, start_of(own));
        });
    }
    own.finish(f, sum, coverage);
}
