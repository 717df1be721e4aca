// Adds to a thread's sums the blend of two neighbouring lines of a patch, interpolated at evenly
// spaced positions.
//
// Shared memory's bandwidth is the limit, and plain interpolation loads four cells a sample. But
// voxels usually have about a pixel's size. In a short run, sample k then lies within one cell of
// cell k, so the run needs only two cells more than it has samples, and all stay in registers.

struct Blend {
    SharedArray<float> line;
    float low_weight, high_weight;

    INLINE float operator()(const float* cell) const {
        return fmaf(high_weight, cell[PATCH_PITCH], low_weight * cell[0]);
    }
};

// The cells of a run of samples, and where the samples lie among them.
template <int RUN>
struct Run {
    static constexpr float MIDDLE = (RUN - 1) * 0.5f;
    float cells[RUN + 2];
    float offset;  // sample k lies `offset + (k - MIDDLE) * drift` ahead of cell k + 1

    // SENSE says whether the source's lines usually run with the result's, as 1, or against, as -1.
    template <typename Load>
    INLINE Run(const SharedArray<float>& line, float start, float step, int first, Load load) {
        const float position = fmaf(first + MIDDLE, step, start + (0.5f - SENSE * MIDDLE));
        const Floor nearest(position);
        offset = SENSE * (position - nearest.value - 0.5f);
#pragma unroll
        for (int k = 0; k < RUN + 2; ++k) cells[k] = load(line.at(nearest) + SENSE * (k - 1));
    }
};

template <int RUN>
INLINE void resample_runs(float (&sum)[DEPTH], const Blend& blend, float start, float step) {
    const float drift = SENSE * step - 1.0f;
#pragma unroll
    for (int first = 0; first < DEPTH; first += RUN) {
        const Run<RUN> run(blend.line, start, step, first, blend);
        const float* cells = run.cells;
#pragma unroll
        for (int k = 0; k < RUN; ++k) {
            const float ahead = __saturatef(fmaf(k - run.MIDDLE, drift, run.offset)),
                        behind = __saturatef(fmaf(run.MIDDLE - k, drift, -run.offset));
            sum[first + k] += fmaf(ahead, cells[k + 2] - cells[k + 1],
                                   fmaf(-behind, cells[k + 1] - cells[k], cells[k + 1]));
        }
    }
}

// All of a warp's lanes must call it. It reads up to two cells to either side of a position.
INLINE void resample(float (&sum)[DEPTH], const Blend& blend, float start, float step) {
    const float drift = fabsf(SENSE * step - 1.0f);
    if (__all_sync(~0u, drift <= 1.0f / 7)) return resample_runs<8>(sum, blend, start, step);
    if (__all_sync(~0u, drift <= 1.0f / 3)) return resample_runs<4>(sum, blend, start, step);
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
        const float position = fmaf(k, step, start);
        const Floor cell(position);
        const float below = blend(blend.line.at(cell)), above = blend(blend.line.at(cell) + 1);
        sum[k] += fmaf(position - cell.value, above - below, below);
    }
}
