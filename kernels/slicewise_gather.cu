// Backprojection and the exact adjoint when each detector row sees one slice.
//
// A thread owns SIDE x SIDE pixels in PACKS packs of PACK slices, and LANES threads cover
// neighbouring packs. Those pixels land within SPAN columns. Each column is loaded once for all of
// them, which costs more multiplications and saves the loads that are the limit.
//
// A fan's adjoint needs another ray for each column. With SHARES, the lanes of one line each work
// out some of the columns' weights, and pass them to the others.

constexpr int PIXELS = SIDE * SIDE, TILE_Z = LANES * PACK * PACKS;
constexpr int TILE_X = 8, TILE_Y = THREADS / LANES / TILE_X;

INLINE void run(const Fused& f) {
    unsigned block = blockIdx.x, thread = threadIdx.x;
    const int lane = take_digit(thread, LANES);
    const int x =
        (take_digit(block, tiles(NX, TILE_X * SIDE)) * TILE_X + take_digit(thread, TILE_X)) * SIDE;
    const int y = (take_digit(block, tiles(NY, TILE_Y * SIDE)) * TILE_Y + thread) * SIDE;
    const int z = block * TILE_Z + lane * PACK;
    if (!SHARES && (x >= NX || y >= NY || z >= NZ)) return;
    const auto pixel = [&](int j) {
        return float3{min(x + j % SIDE, NX - 1) - MID_X, min(y + j / SIDE, NY - 1) - MID_Y, 0.0f};
    };

    Pack<PACK> sum[PIXELS][PACKS] = {};
    float coverage[PIXELS] = {};
    for (int slot = 0; slot < SLOTS && f.view(slot) >= 0; ++slot) {
        const View& view = view_at(f, f.view(slot));
        float landing[PIXELS], scale[PIXELS], lowest = COLUMNS;
#pragma unroll
        for (int j = 0; j < PIXELS; ++j) {
            const Shadow shadow(view, pixel(j));
            scale[j] = CONE ? reciprocal(shadow.w) : 1.0f;
            landing[j] = fmaf(shadow.u, scale[j], MID_COLUMN);
            lowest = fminf(lowest, landing[j]);
            coverage[j] += covered(landing[j], COLUMNS);
        }
        // SPAN is at most COLUMNS.
        const Floor first(clamp(lowest + (1.0f - REACH), 0.0f, COLUMNS - SPAN));
        const float* rows = detector_of(f, slot) + (first.index * index_t(PITCH) + z);
        float own[PIXELS];
#pragma unroll UNROLL
        for (int i = 0; i < SPAN; ++i) {
            if (!SHARES || i % LANES == 0) {
                const float column = first.value + (SHARES ? i + lane : i);
                const Ray ray = Ray::through<true>(view, column - MID_COLUMN, 0.0f);
#pragma unroll
                for (int j = 0; j < PIXELS; ++j) {
                    own[j] = ADJOINT ? ray.length * ray.first_weight(pixel(j))
                                     : (WEIGHTED ? scale[j] * scale[j] : 1.0f) *
                                           tent(landing[j] - column);
                }
            }
            float weights[PIXELS];
#pragma unroll
            for (int j = 0; j < PIXELS; ++j)
                weights[j] = SHARES ? __shfl_sync(~0u, own[j], i % LANES, LANES) : own[j];
#pragma unroll
            for (int pack = 0; pack < PACKS; ++pack) {
                if (NZ % TILE_Z != 0 && z + pack * LANES * PACK >= NZ) break;
                const auto values = Pack<PACK>::load(rows + (i * PITCH + pack * LANES * PACK));
#pragma unroll
                for (int k = 0; k < PIXELS * PACK; ++k) {
                    float& total = sum[k / PACK][pack].at[k % PACK];
                    total = fmaf(weights[k / PACK], values.at[k % PACK], total);
                }
            }
        }
    }
    // In each BATCH of packs all loads come before any store, so that they are in flight together.
    constexpr int VOXELS = PIXELS * BATCH * PACK;
#pragma unroll
    for (int i = 0; i < 2 * PIXELS * PACKS * PACK; ++i) {
        const int k = i % PACK, j = i / PACK / BATCH % PIXELS;
        const int pack = i / (2 * VOXELS) * BATCH + i / PACK % BATCH;
        const int i0 = z + pack * LANES * PACK + k, i1 = y + j / SIDE, i2 = x + j % SIDE;
        if ((NZ % TILE_Z && i0 >= NZ) || ((SHARES || NY % SIDE) && i1 >= NY) ||
            ((SHARES || NX % SIDE) && i2 >= NX))
            continue;
        float& total = sum[j][pack].at[k];
        if (i % (2 * VOXELS) < VOXELS)
            total = f.element(i0, i1, i2, total, coverage[j]);
        else
            f.store(i0, i1, i2, total);
    }
}
