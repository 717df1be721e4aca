// Where a bundle of voxel lines lands on the detector.

constexpr int BATCH = SLOTS < 32 ? SLOTS : 32;

struct Landing : Curve {
    Bounds bounds;
    float4 u, v, w;

    INLINE Curve curve() const { return *this; }
};

INLINE float3 start_of(const Bundle& own) {
    return {own.a - MID_X, own.b - MID_Y, own.first - MID_Z};
}

INLINE int2 slots_seeing(const Fused& f, const Bundle& own) {
    return slots_seeing(f, own.first, own.first + DEPTH - 1);
}

// Works out the landings of a batch of slots side by side. A ray touches voxels one step away, so
// the adjoint's bundle is larger by that.
INLINE void land(const Fused& f, const Bundle& own, int first_slot, Landing (&landings)[BATCH]) {
    constexpr float GROWTH = ADJOINT ? 1.0f : 0.0f;
    if (threadIdx.x < BATCH) {
        const int slot = first_slot + threadIdx.x, index = slot < SLOTS ? f.view(slot) : -1;
        const View& view = view_at(f, max(index, 0));
        Range columns, rows;
#pragma unroll
        for (int corner = 0; corner < 8; ++corner) {
            const float x = (corner & 1 ? own.last_a() + GROWTH : own.first_a - GROWTH) - MID_X,
                        y = (corner & 2 ? own.last_b() + GROWTH : own.first_b - GROWTH) - MID_Y,
                        z = own.first + (corner & 4 ? DEPTH - 1 + GROWTH : -GROWTH) - MID_Z;
            const Shadow shadow(view, x, y, z);
            const float scale = reciprocal(shadow.w);
            columns.add(fmaf(shadow.u, scale, MID_COLUMN));
            rows.add(fmaf(shadow.v, scale, MID_ROW));
        }
        if constexpr (CURVED) {
            // The bundle's sides come nearer to the source than its corners, and are magnified
            // more.
            const Curve curve = view.curve();
            const float angle = curve.arc * (columns.high - columns.low),
                        level = MID_ROW - curve.lift;
            rows.add(fmaf(0.25f * angle * angle, rows.low - level, rows.low));
            rows.add(fmaf(0.25f * angle * angle, rows.high - level, rows.high));
        }
        landings[threadIdx.x] = {view.curve(),
                                 index < 0 ? Bounds{} : Bounds::around(columns, COLUMNS, rows),
                                 view.u, view.v, view.w};
    }
    __syncthreads();
}

// Whether all of a patch lies between the detector's first and last row.
INLINE bool is_within_rows(const Bounds& bounds) {
    return bounds.first >= 0 && bounds.first + bounds.count <= ROWS;
}

// Starts to copy a slot's patch.
INLINE void fetch_patch(const Fused& f, int slot, const Bounds& bounds, float* patch) {
    Pairs(bounds, COLUMNS).fetch(patch, f.source, index_t(slot) * COLUMNS * PITCH, PITCH);
}

// Multiplies the pixels that this thread fetched by `factor(column, v)`.
template <typename Factor>
INLINE void weigh(const Bounds& bounds, float* patch, Factor factor) {
    const Pairs pairs(bounds, COLUMNS);
#pragma unroll UPRIGHT ? 2 : 1
    for (int ahead = 0; ahead < pairs.left; ahead += Pairs::STEP) {
        float2& pair = *reinterpret_cast<float2*>(patch + pairs.place + ahead * PATCH_PITCH);
        const int column = pairs.line + ahead;
        const float v = pairs.cell - MID_ROW;
        if (within(column, pairs.limit))
            pair = {pair.x * factor(column, v), pair.y * factor(column, v + 1.0f)};
    }
}
