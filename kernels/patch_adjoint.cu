// The exact transpose of the forward projection onto an upright detector, as a gather. A patch
// holds its pixels times their rays' step lengths, and a line of voxels takes each column whose
// rays touch it in turn.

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
    const int2 columns =
        columns_touching<true>(landing, dot(landing.u, p.x, p.y, 0.0f) * reciprocal(w), w);
    const int last = min(columns.y - bounds.line, bounds.lines - 1);
    for (int line = max(columns.x - bounds.line, 0); __any_sync(~0u, line <= last); ++line) {
        const Rays rays = table[min(line, bounds.lines - 1)];
        const float plane = rays.axis == 0 ? p.x : p.y, across = rays.axis == 0 ? p.y : p.x;
        const float weight = line <= last ? tent(fmaf(plane, rays.da, rays.a) - across) : 0.0f;
        if (!__any_sync(~0u, weight > 0.0f)) continue;
        const float spacing = fmaf(plane, rays.spacing_change, rays.spacing),
                    step = reciprocal(spacing);
        const float row = fmaf(p.z - fmaf(plane, rays.db, rays.b), step, MID_ROW - bounds.first);
        const Transposed idle = {SharedArray<float>(patch)},
                         column = {SharedArray<float>(patch + line * PATCH_PITCH), row, step,
                                   weight, weight * fabsf(spacing)};
        Transposed(weight > 0.0f ? column : idle).gather(sum);
    }
}

INLINE void run(const Fused& f) {
    // A view's table is made two views ahead, so that it needs no barrier of its own.
    __shared__ Rays tables[3][PATCH_LINES];
    __shared__ Landing landings[BATCH];
    const Bundle own;
    float sum[DEPTH] = {}, coverage[DEPTH] = {};
    const int2 slots = slots_seeing(f, own);
    for (int first_slot = slots.x; first_slot < slots.y; first_slot += BATCH) {
        const int count = min(slots.y - first_slot, BATCH);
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
