// The transpose of `resample.cuh`'s interpolation along a line, as a gather.

// One line of a patch as a thread sees it: its element k lies at cell `first + k * step`. A cell's
// weight falls from `weight`, which is at most one, by `slope` for each cell of distance.
struct Transposed {
    SharedArray<float> line;
    float first, step, weight, slope;

    // A lane that this line misses reads from the patch's start, with no weight.
    INLINE float start(int cells) const { return weight > 0.0f ? first : 0.5f * (cells - 1); }

    // For about STRIDE cells an element, in the longest runs that the warp's steps allow, if any.
    // In a run each element must lie within one cell of its own, and out of reach of all but STRIDE
    // cells to either side of that.
    template <int STRIDE, int RUN = 8>
    INLINE bool gather_runs(float (&sum)[DEPTH]) const {
        constexpr int CELLS = STRIDE * (RUN + 1) + 1;
        if (!steps_within(step, STRIDE - 1.0f / (RUN - 1), STRIDE + 1.0f / (RUN + 1),
                          weight > 0.0f)) {
            if constexpr (RUN > 4) return gather_runs<STRIDE, RUN / 2>(sum);
            return false;
        }
        const float drift = SENSE * step - STRIDE;
#pragma unroll
        for (int begin = 0; begin < DEPTH; begin += RUN) {
            const Run<RUN, CELLS> run(line, start(CELLS), step, begin,
                                      [](const float* cell) { return *cell; });
#pragma unroll
            for (int k = 0; k < RUN; ++k) {
                const float fall = fmaf(k - run.MIDDLE, slope * drift, slope * run.offset);
#pragma unroll
                for (int tap = -STRIDE; tap <= STRIDE; ++tap) {
                    const float share = tap == 0  ? weight - fabsf(fall)
                                        : tap < 0 ? fmaf(tap, slope, weight) - fall
                                                  : fmaf(-tap, slope, weight) + fall;
                    sum[begin + k] =
                        fmaf(__saturatef(share), run.cells[STRIDE * (k + 1) + tap], sum[begin + k]);
                }
            }
        }
        return true;
    }

    // For elements that no more than COUNT cells reach.
    template <int COUNT>
    INLINE void gather_each(float (&sum)[DEPTH]) const {
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            const float position = fmaf(k, step, start(COUNT) + (1.0f - 0.5f * COUNT));
            const Floor lowest(position);
            const float fraction = position - lowest.value;
#pragma unroll
            for (int tap = 0; tap < COUNT; ++tap) {
                // Only the middle cell of an odd number can lie on either side of the element.
                const float cells = tap + 1.0f - 0.5f * COUNT,
                            side = 2 * tap + 1 < COUNT ? -slope : slope;
                const float share = 2 * tap + 1 == COUNT
                                        ? fmaf(fabsf(cells - fraction), -side, weight)
                                        : fmaf(side, fraction, fmaf(-side, cells, weight));
                sum[k] = fmaf(__saturatef(share), line.at(lowest)[tap], sum[k]);
            }
        }
    }

    INLINE void gather(float (&sum)[DEPTH]) const {
        if (gather_runs<1>(sum) || gather_runs<2>(sum)) return;
        if (TAPS > 2 && __all_sync(~0u, fabsf(step) <= TAPS * 0.5f - 0.5f))
            return gather_each<TAPS - 1>(sum);
        gather_each<TAPS>(sum);
    }
};
