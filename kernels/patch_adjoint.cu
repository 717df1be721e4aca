// The exact transpose of the forward projection onto an upright detector, as a gather. A patch
// holds its pixels times their rays' step lengths, and a line of voxels takes each column whose
// rays touch it in turn.

// One column as a line of voxels sees it: voxel k lies at row `row + k * step`. A row's weight
// falls from `weight` by `slope` for each row of distance.
struct Column {
    SharedArray<float> line;
    float row, step, drift, weight, slope;

    template <int RUN>
    INLINE void gather_runs(float (&sum)[DEPTH]) const {
#pragma unroll
        for (int first = 0; first < DEPTH; first += RUN) {
            const Run<RUN> run(line, row, step, first, [](const float* cell) { return *cell; });
#pragma unroll
            for (int k = 0; k < RUN; ++k) {
                const float fall = fmaf(k - run.MIDDLE, slope * drift, slope * run.offset);
                float& total = sum[first + k];
                total = fmaf(__saturatef(weight - slope - fall), run.cells[k], total);
                total = fmaf(__saturatef(weight - fabsf(fall)), run.cells[k + 1], total);
                total = fmaf(__saturatef(weight - slope + fall), run.cells[k + 2], total);
            }
        }
    }

    // For voxels that no more than COUNT rows reach.
    template <int COUNT>
    INLINE void gather_each(float (&sum)[DEPTH]) const {
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            const float position = fmaf(k, step, row + (1.0f - 0.5f * COUNT));
            const Floor first(position);
            const float fraction = position - first.value;
#pragma unroll
            for (int tap = 0; tap < COUNT; ++tap) {
                // Only the middle row of an odd number can lie on either side of the voxel.
                const float rows = tap + 1.0f - 0.5f * COUNT,
                            side = 2 * tap + 1 < COUNT ? -slope : slope;
                const float share = 2 * tap + 1 == COUNT
                                        ? fmaf(fabsf(rows - fraction), -side, weight)
                                        : fmaf(side, fraction, fmaf(-side, rows, weight));
                sum[k] = fmaf(__saturatef(share), line.at(first)[tap], sum[k]);
            }
        }
    }

    // In a run each voxel must lie within one row of its own, and out of reach of the next but one.
    INLINE void gather(float (&sum)[DEPTH]) const {
        const auto drifts_within = [&](float low, float high) {
            return __all_sync(~0u, drift >= low && drift <= high);
        };
        if (drifts_within(-1.0f / 7, 1.0f / 9)) return gather_runs<8>(sum);
        if (drifts_within(-1.0f / 3, 1.0f / 5)) return gather_runs<4>(sum);
        if (TAPS > 2 && __all_sync(~0u, fabsf(step) <= TAPS * 0.5f - 0.5f))
            return gather_each<TAPS - 1>(sum);
        gather_each<TAPS>(sum);
    }
};

INLINE void run(const Fused& f) {
    __shared__ Landing landings[BATCH];
    const Bundle own;
    const float3 p = start_of(own);
    float sum[DEPTH] = {}, coverage[DEPTH] = {};
    for (int first_slot = 0; first_slot < SLOTS; first_slot += BATCH) {
        land(f, own, first_slot, landings);
#pragma unroll 1
        for (int index = 0; index < min(SLOTS - first_slot, BATCH); ++index) {
            const Window window = landings[index].window;
            if (window.lines == 0) continue;
            const View& view = view_at(f, f.view(first_slot + index));
            stage(f, first_slot + index, window,
                  [&](float u, float v) { return Ray::through<true>(view, u, v).length; });

            const float w = dot(view.w, p.x, p.y, 0.0f);
            const int2 columns = footprint<true>(
                view, view.u, dot(view.u, p.x, p.y, 0.0f) * reciprocal(w), w, COLUMNS);
            for (int next = columns.x; __any_sync(~0u, next <= columns.y); ++next) {
                const float u = next - MID_COLUMN;
                const Fan fan(view, u, Ray::through<true>(view, u, 0.0f));
                const float weight = next <= columns.y ? fan.first_weight(p) : 0.0f;
                const float spacing = fan.spacing_at(fan.along(p)), step = reciprocal(spacing);
                const float row =
                    fmaf(p.z - fmaf(fan.along(p), fan.db, fan.b), step, MID_ROW - window.first);
                if (!__any_sync(~0u, weight > 0.0f)) continue;
                // A lane that this column misses goes through the motions at the patch's start.
                const Column idle = {SharedArray<float>(patches), fmaxf(4.5f, 0.5f * TAPS)},
                             column = {
                                 SharedArray<float>(patches + (next - window.line) * PATCH_PITCH),
                                 row,
                                 step,
                                 SENSE * step - 1.0f,
                                 weight,
                                 weight * fabsf(spacing)};
                Column(weight > 0.0f ? column : idle).gather(sum);
            }
        }
        __syncthreads();
    }
    own.finish(f, sum, coverage);
}
