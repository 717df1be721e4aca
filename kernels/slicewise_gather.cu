// Backprojection and the exact adjoint when each detector row sees one slice. A thread owns PACK
// slices of TILE_Y pixels, and LANES threads cover neighbouring packs.

constexpr int TILE_Z = LANES * PACK, TILE_X = THREADS / LANES;

INLINE void add_column(Pack<PACK>& sum, const float* rows, int column, float weight) {
    const auto values = Pack<PACK>::load(rows + index_t(column) * PITCH);
#pragma unroll
    for (int k = 0; k < PACK; ++k) sum.at[k] = fmaf(weight, values.at[k], sum.at[k]);
}

INLINE void run(const Fused& f) {
    unsigned block = blockIdx.x;
    const int x = take_digit(block, tiles(NX, TILE_X)) * TILE_X + threadIdx.x / LANES;
    const int y = take_digit(block, tiles(NY, TILE_Y)) * TILE_Y;
    const int z = block * TILE_Z + threadIdx.x % LANES * PACK;
    if (x >= NX || z >= NZ) return;

    Pack<PACK> sum[TILE_Y] = {};
    float coverage[TILE_Y] = {};
    for (int slot = 0; slot < SLOTS && f.view(slot) >= 0; ++slot) {
        const View view = view_at(f, f.view(slot));
        const float* rows = detector_of(f, slot) + z;
#pragma unroll
        for (int j = 0; j < TILE_Y; ++j) {
            const float3 p = {x - MID_X, min(y + j, NY - 1) - MID_Y, 0.0f};
            const float w = CONE ? dot(view.w, p.x, p.y, 0.0f) : 1.0f,
                        scale = CONE ? __frcp_rn(w) : 1.0f;
            const float u = dot(view.u, p.x, p.y, 0.0f) * scale;
            if (ADJOINT) {
                const int2 columns = footprint<true>(view, view.u, u, w, COLUMNS);
                for (int column = columns.x; column <= columns.y; ++column) {
                    const Ray ray = Ray::through<true>(view, column - MID_COLUMN, 0.0f);
                    add_column(sum[j], rows, column, ray.length * ray.first_weight(p));
                }
            } else {
                const Taps column(u + MID_COLUMN, COLUMNS);
                const float weight = WEIGHTED ? scale * scale : 1.0f;
                add_column(sum[j], rows, column.low, weight * column.low_weight);
                add_column(sum[j], rows, column.high, weight * column.high_weight);
                coverage[j] += column.low_weight + column.high_weight;
            }
        }
    }
#pragma unroll
    for (int i = 0; i < TILE_Y * PACK; ++i) {
        const int j = i / PACK, k = i % PACK;
        if (y + j < NY && z + k < NZ)
            sum[j].at[k] = f.element(z + k, y + j, x, sum[j].at[k], coverage[j]);
    }
#pragma unroll
    for (int i = 0; i < TILE_Y * PACK; ++i) {
        const int j = i / PACK, k = i % PACK;
        if (y + j < NY && z + k < NZ) f.store(z + k, y + j, x, sum[j].at[k]);
    }
}
