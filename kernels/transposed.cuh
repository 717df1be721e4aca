// The transpose of `resample.cuh`'s interpolation along a line, as a gather.

// One line of a patch as a thread sees it: its element k lies at cell `first + k * step`. A cell's
// weight falls from `weight` by `slope` for each cell of distance.
//
// Each way of gathering adds element k to `sums.start(k)`, and hands that to `sums.end(k, sum)`.
struct Transposed {
    SharedArray<float> line;
    float first, step, weight, slope;

    // A lane that this line misses reads from the patch's start, with no weight.
    INLINE float start(int cells) const { return weight > 0.0f ? first : 0.5f * (cells - 1); }

    // For about STRIDE cells an element, in the longest runs that the warp's steps allow, if any.
    // In a run each element must lie within one cell of its own, and out of reach of all but STRIDE
    // cells to either side of that.
    template <int STRIDE, int RUN = 8, typename Sums>
    INLINE bool gather_runs(const Sums& sums) const {
        constexpr int CELLS = STRIDE * (RUN + 1) + 1;
        if (!steps_within(step, STRIDE - 1.0f / (RUN - 1), STRIDE + 1.0f / (RUN + 1),
                          weight > 0.0f)) {
            if constexpr (RUN > 4) return gather_runs<STRIDE, RUN / 2>(sums);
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
                float sum = sums.start(begin + k);
#pragma unroll
                for (int tap = -STRIDE; tap <= STRIDE; ++tap) {
                    const float share = tap == 0  ? weight - fabsf(fall)
                                        : tap < 0 ? fmaf(tap, slope, weight) - fall
                                                  : fmaf(-tap, slope, weight) + fall;
                    sum = fmaf(__saturatef(share), run.cells[STRIDE * (k + 1) + tap], sum);
                }
                sums.end(begin + k, sum);
            }
        }
        return true;
    }

    // For elements that no more than COUNT cells reach.
    template <int COUNT, typename Sums>
    INLINE void gather_each(const Sums& sums) const {
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            const float position = fmaf(k, step, start(COUNT) + (1.0f - 0.5f * COUNT));
            const Floor lowest(position);
            const float fraction = position - lowest.value;
            float sum = sums.start(k);
#pragma unroll
            for (int tap = 0; tap < COUNT; ++tap) {
                // Only the middle cell of an odd number can lie on either side of the element.
                const float cells = tap + 1.0f - 0.5f * COUNT,
                            side = 2 * tap + 1 < COUNT ? -slope : slope;
                const float share = 2 * tap + 1 == COUNT
                                        ? fmaf(fabsf(cells - fraction), -side, weight)
                                        : fmaf(side, fraction, fmaf(-side, cells, weight));
                sum = fmaf(__saturatef(share), line.at(lowest)[tap], sum);
            }
            sums.end(k, sum);
        }
    }

    template <typename Sums>
    INLINE void gather(const Sums& sums) const {
        if (gather_runs<1>(sums) || gather_runs<2>(sums)) return;
        if (TAPS > 2 && __all_sync(~0u, fabsf(step) <= TAPS * 0.5f - 0.5f))
            return gather_each<TAPS - 1>(sums);
        gather_each<TAPS>(sums);
    }
};
