// The exact transpose of the forward projection onto an upright detector, as a gather. A patch
// holds its pixels times their rays' step lengths, and a line of voxels takes each column whose
// rays touch it in turn.

// One column as a line of voxels sees it: voxel k lies at row `row + k * step`. A row's weight
// falls from `weight` by `slope` for each row of distance.
struct Column {
    SharedArray<float> line;
    float row, step, weight, slope;

    // A lane that this column misses reads from the patch's start, with no weight.
    INLINE float start(int cells) const { return weight > 0.0f ? row : 0.5f * (cells - 1); }

    // For about STRIDE rows a voxel, in the longest runs that the warp's steps allow, if any. In a
    // run each voxel must lie within one row of its own, and out of reach of all but STRIDE rows to
    // either side of that.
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
        for (int first = 0; first < DEPTH; first += RUN) {
            const Run<RUN, CELLS> run(line, start(CELLS), step, first,
                                      [](const float* cell) { return *cell; });
#pragma unroll
            for (int k = 0; k < RUN; ++k) {
                const float fall = fmaf(k - run.MIDDLE, slope * drift, slope * run.offset);
#pragma unroll
                for (int tap = -STRIDE; tap <= STRIDE; ++tap) {
                    const float share = tap == 0  ? weight - fabsf(fall)
                                        : tap < 0 ? fmaf(tap, slope, weight) - fall
                                                  : fmaf(-tap, slope, weight) + fall;
                    sum[first + k] =
                        fmaf(__saturatef(share), run.cells[STRIDE * (k + 1) + tap], sum[first + k]);
                }
            }
        }
        return true;
    }

    // For voxels that no more than COUNT rows reach.
    template <int COUNT>
    INLINE void gather_each(float (&sum)[DEPTH]) const {
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            const float position = fmaf(k, step, start(COUNT) + (1.0f - 0.5f * COUNT));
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

    INLINE void gather(float (&sum)[DEPTH]) const {
        if (gather_runs<1>(sum) || gather_runs<2>(sum)) return;
        if (TAPS > 2 && __all_sync(~0u, fabsf(step) <= TAPS * 0.5f - 0.5f))
            return gather_each<TAPS - 1>(sum);
        gather_each<TAPS>(sum);
    }
};

// The rays of one column. A block works them out once for all its threads.
struct alignas(16) Rays {
    float a, da, b, spacing, db, spacing_change;  // as in the `Fan` of the middle row
    float level;                                  // the square of a step's length across z
    int axis;

    INLINE static Rays of(const View& view, float u) {
        const Fan fan(view, u, Ray::through<true>(view, u, 0.0f));
        const float3 mm = {VOXEL_X, VOXEL_Y, VOXEL_Z};
        const float ahead = fan.along(mm), aside = fan.da * fan.first(mm);
        return {fan.a,
                fan.da,
                fan.b,
                fan.spacing,
                fan.db,
                fan.spacing_change,
                ahead * ahead + aside * aside,
                fan.axis};
    }

    INLINE float length(float v) const {
        const float rise = fmaf(v, spacing_change, db) * VOXEL_Z;
        return fast_sqrt(fmaf(rise, rise, level));
    }
};

INLINE void add_view(float (&sum)[DEPTH], const Landing& landing, const Rays* table,
                     const float* patch, float3 p) {
    const Bounds bounds = landing.bounds;
    const float w = dot(landing.w, p.x, p.y, 0.0f);
    const int2 columns = footprint<true>(
        landing, landing.u, dot(landing.u, p.x, p.y, 0.0f) * reciprocal(w), w, COLUMNS);
    const int last = min(columns.y - bounds.line, bounds.lines - 1);
    for (int line = max(columns.x - bounds.line, 0); __any_sync(~0u, line <= last); ++line) {
        const Rays rays = table[min(line, bounds.lines - 1)];
        const float plane = rays.axis == 0 ? p.x : p.y, across = rays.axis == 0 ? p.y : p.x;
        const float weight = line <= last ? tent(fmaf(plane, rays.da, rays.a) - across) : 0.0f;
        if (!__any_sync(~0u, weight > 0.0f)) continue;
        const float spacing = fmaf(plane, rays.spacing_change, rays.spacing),
                    step = reciprocal(spacing);
        const float row = fmaf(p.z - fmaf(plane, rays.db, rays.b), step, MID_ROW - bounds.first);
        const Column idle = {SharedArray<float>(patch)},
                     column = {SharedArray<float>(patch + line * PATCH_PITCH), row, step, weight,
                               weight * fabsf(spacing)};
        Column(weight > 0.0f ? column : idle).gather(sum);
    }
}

INLINE void run(const Fused& f) {
    // A view's table is made two views ahead, so that it needs no barrier of its own.
    __shared__ Rays tables[3][PATCH_LINES];
    __shared__ Landing landings[BATCH];
    const Bundle own;
    float sum[DEPTH] = {}, coverage[DEPTH] = {};
    for (int first_slot = 0; first_slot < SLOTS; first_slot += BATCH) {
        const int count = min(SLOTS - first_slot, BATCH);
        const auto tabulate = [&](int index) {
            const Bounds bounds = landings[index].bounds;
#pragma unroll 1
            for (int line = threadIdx.x; line < bounds.lines; line += THREADS)
                tables[index % 3][line] = Rays::of(view_at(f, f.view(first_slot + index)),
                                                   bounds.line + line - MID_COLUMN);
        };
        const auto fetch = [&](int index, float* patch) {
            fetch_patch(f, first_slot + index, landings[index].bounds, patch);
            if (index + 1 < count) tabulate(index + 1);
        };
        const auto prepare = [&](int index, float* patch) {
            const Bounds bounds = landings[index].bounds;
            weigh(bounds, patch, [&](int column, float v) {
                return tables[index % 3][column - bounds.line].length(v);
            });
        };
        land(f, own, first_slot, landings);
        tabulate(0);
        __syncthreads();
        pipeline(count, fetch, prepare, [&](int index, const float* patch) {
            const Landing landing = landings[index];
            if (landing.bounds.lines > 0)
                add_view(sum, landing, tables[index % 3], patch, start_of(own));
        });
    }
    own.finish(f, sum, coverage);
}
