// Backprojection of many views, through patches of the detector.

struct Sums {
    float values[DEPTH], coverage[DEPTH];
    // An upright detector's coverage by the views whose rows hold all of the block. Those near its
    // top and bottom are left for later, so that the loop needs no registers for `coverage`.
    float even_coverage[1];
    bool meets_edge;
};

// The line of voxels lands between two columns.
INLINE void add_upright(Sums& sums, const Landing& landing, const float* patch, float3 p) {
    const Shadow shadow(landing, p);
    const float scale = reciprocal(shadow.w), weight = WEIGHTED ? scale * scale : 1.0f;
    const float column = fmaf(shadow.u, scale, MID_COLUMN - landing.bounds.line);
    const float row = fmaf(shadow.v, scale, MID_ROW - landing.bounds.first),
                step = landing.v.z * scale;
    resample(sums.values, Blend::at(patch, column, weight), row, step);

    if (is_within_rows(landing.bounds))
        sums.even_coverage[0] += covered(column + landing.bounds.line, COLUMNS);
    else
        sums.meets_edge = true;
}

INLINE void add_edge_coverage(Sums& sums, const Landing& landing, float3 p) {
    if (landing.bounds.lines == 0 || is_within_rows(landing.bounds)) return;
    const Shadow shadow(landing, p);
    const float scale = reciprocal(shadow.w), step = landing.v.z * scale;
    const float across = covered(fmaf(shadow.u, scale, MID_COLUMN), COLUMNS);
    const float row = fmaf(shadow.v, scale, MID_ROW);
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
        sums.coverage[k] = fmaf(across, covered(fmaf(k, step, row), ROWS), sums.coverage[k]);
}

INLINE void add_general(Sums& sums, const Landing& landing, const float* patch, float3 p) {
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
        const Spot spot(landing, p, k);
        sums.values[k] += spot.read(patch);
        if (COVERAGE)
            sums.coverage[k] += covered(spot.column + landing.bounds.line, COLUMNS) *
                                covered(spot.row + landing.bounds.first, ROWS);
    }
}

INLINE void run(const Fused& f) {
    __shared__ Landing landings[BATCH];
    const Bundle own;
    Sums sums = {};
    const int2 slots = slots_seeing(f, own);
    for (int first_slot = slots.x; first_slot < slots.y; first_slot += BATCH) {
        land(f, own, first_slot, landings);
        const auto fetch = [&](int index, float* patch) {
            fetch_patch(f, first_slot + index, landings[index].bounds, patch);
        };
        pipeline(min(slots.y - first_slot, BATCH), fetch, [&](int index, const float* patch) {
            const Landing landing = landings[index];
            if (landing.bounds.lines == 0) return;
            if (UPRIGHT)
                add_upright(sums, landing, patch, start_of(own));
            else
                add_general(sums, landing, patch, start_of(own));
        });
    }
    if (!COVERAGE || (UPRIGHT && !sums.meets_edge))
        return own.finish(f, sums.values, sums.even_coverage);
    for (int first_slot = slots.x; UPRIGHT && first_slot < slots.y; first_slot += BATCH) {
        if (SLOTS > BATCH) {
            __syncthreads();
            land(f, own, first_slot, landings);
        }
#pragma unroll 1
        for (const Landing& landing : landings) add_edge_coverage(sums, landing, start_of(own));
    }
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) sums.coverage[k] += sums.even_coverage[0];
    own.finish(f, sums.values, sums.coverage);
}
