// Adds to a thread's sums the blend of two neighbouring lines of a patch, interpolated at evenly
// spaced positions.
//
// Shared memory's bandwidth is the limit, and plain interpolation loads four cells a sample. But
// voxels usually have about a pixel's size. In a short run, sample k then lies within one cell of
// cell k, so the run needs only two cells more than it has samples, and all stay in registers.
// At half that step the same holds for cell k / 2, and the run needs about half as many.

// The low line's weight is taken out of the blend, which leaves one instruction a cell. It comes
// back for nothing, in the addition to the sum.
struct Blend {
    SharedArray<float> line;
    float ratio, weight;

    // `across` counts the patch's lines. It is positive, so its fraction never rounds to 1.
    INLINE static Blend at(const float* patch, float across, float weight) {
        const Floor low(across);
        const float fraction = across - low.value;
        return {SharedArray<float>(patch + low.index * PATCH_PITCH),
                fraction * fast_reciprocal(1.0f - fraction), weight * (1.0f - fraction)};
    }

    INLINE float operator()(const float* cell) const {
        return fmaf(ratio, cell[PATCH_PITCH], cell[0]);
    }

    INLINE float between(float position) const {
        const Floor cell(position);
        const float below = (*this)(line.at(cell)), above = (*this)(line.at(cell) + 1);
        return fmaf(position - cell.value, above - below, below);
    }
};

// Whether the steps of all lanes that care lie in a range. SENSE says whether the source's lines
// usually run with the result's, as 1, or against, as -1.
INLINE bool steps_within(float step, float low, float high, bool cares = true) {
    return low <= LONGEST_STEP && high >= SHORTEST_STEP &&
           __all_sync(~0u,
                      !cares || fabsf(SENSE * step - 0.5f * (low + high)) <= 0.5f * (high - low));
}

constexpr int LONGEST_RUN = DEPTH < 16 ? DEPTH : 16;

// The CELLS cells around a run of samples.
template <int RUN, int CELLS>
struct Run {
    static constexpr float MIDDLE = (RUN - 1) * 0.5f, MIDDLE_CELL = (CELLS - 1) * 0.5f;
    float cells[CELLS];
    float offset;  // of the samples' middle from the cells', at most half a cell

    template <typename Load>
    INLINE Run(const SharedArray<float>& line, float start, float step, int first, Load load) {
        const float position = fmaf(first + MIDDLE, step, start + (0.5f - SENSE * MIDDLE_CELL));
        const Floor zeroth(position);
        offset = SENSE * (position - zeroth.value - 0.5f);
#pragma unroll
        for (int k = 0; k < CELLS; ++k) cells[k] = load(line.at(zeroth) + SENSE * k);
    }
};

// For one or two samples a cell, in the longest runs that the warp's steps allow, if any.
template <int DENSITY, int RUN = LONGEST_RUN>
INLINE bool resample_runs(float (&sum)[DEPTH], const Blend& blend, float start, float step) {
    // Beyond these, a sample near a run's end could lie over a cell from its own.
    constexpr float LOW = (1.0f - 1.0f / (RUN + 1 - 2 * DENSITY)) / DENSITY,
                    HIGH = (1.0f + 1.0f / (RUN - 1)) / DENSITY;
    if (!steps_within(step, LOW, HIGH)) {
        if constexpr (RUN > 4) return resample_runs<DENSITY, RUN / 2>(sum, blend, start, step);
        return false;
    }
    const float drift = SENSE * step - 1.0f / DENSITY;
#pragma unroll
    for (int first = 0; first < DEPTH; first += RUN) {
        const Run<RUN, RUN / DENSITY + 2> run(blend.line, start, step, first, blend);
#pragma unroll
        for (int k = 0; k < RUN; ++k) {
            const float* cell = run.cells + 1 + k / DENSITY;
            const float offset = DENSITY == 1 ? run.offset : run.offset + (k % 2 ? 0.25f : -0.25f);
            const float ahead = __saturatef(fmaf(k - run.MIDDLE, drift, offset)),
                        behind = __saturatef(fmaf(run.MIDDLE - k, drift, -offset));
            const float value =
                fmaf(ahead, cell[1] - cell[0], fmaf(-behind, cell[0] - cell[-1], cell[0]));
            sum[first + k] = fmaf(blend.weight, value, sum[first + k]);
        }
    }
    return true;
}

// All of a warp's lanes must call it. It reads up to two cells to either side of a position.
INLINE void resample(float (&sum)[DEPTH], const Blend& blend, float start, float step) {
    if (resample_runs<1>(sum, blend, start, step) || resample_runs<2>(sum, blend, start, step))
        return;
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
        sum[k] = fmaf(blend.weight, blend.between(fmaf(k, step, start)), sum[k]);
}
