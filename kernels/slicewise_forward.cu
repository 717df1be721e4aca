// Forward projection when each detector row sees one slice. All slices share their weights, so a
// thread follows one ray through PACKS packs of PACK slices, and LANES threads cover neighbouring
// packs.

constexpr int TILE_ROWS = LANES * PACK * PACKS, TILE_COLUMNS = THREADS / LANES / TILE_SLOTS;

INLINE void integrate(float (&sum)[PACKS * PACK], const float* volume, int row, const Ray& ray) {
    const int3 size = {NX, NY, NZ};
    const int count = ray.first(size);
    const index_t stride = ray.along(Strides{}), stride_a = ray.first(Strides{});
    Planes planes(ray.along(size));
    planes.keep_inside(ray.a, ray.da, count);

    float plane = planes.begin - planes.middle;
#pragma unroll UNROLL
    for (int index = planes.begin; index < planes.end; ++index, plane += 1.0f) {
        const Taps a(fmaf(plane, ray.da, ray.a) + (count - 1) * 0.5f, count);
        const float *low = volume + (index * stride + a.low * stride_a + row),
                    *high = volume + (index * stride + a.high * stride_a + row);
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) {
            if (NZ % TILE_ROWS != 0 && row + pack * LANES * PACK >= NZ) break;
            const auto near = Pack<PACK>::load(low + pack * LANES * PACK),
                       far = Pack<PACK>::load(high + pack * LANES * PACK);
#pragma unroll
            for (int k = 0; k < PACK; ++k) {
                float& total = sum[pack * PACK + k];
                total = fmaf(a.high_weight, far.at[k], fmaf(a.low_weight, near.at[k], total));
            }
        }
    }
#pragma unroll
    for (float& total : sum) total *= ray.length;
}

INLINE void run(const Fused& f) {
    unsigned block = blockIdx.x, thread = threadIdx.x;
    const int lane = take_digit(thread, LANES), slot_in_tile = take_digit(thread, TILE_SLOTS);
    // The blocks that run together take a group of neighbouring views, which share voxels in L2.
    const int tile_in_group = take_digit(block, GROUP);
    const int column = take_digit(block, tiles(COLUMNS, TILE_COLUMNS)) * TILE_COLUMNS + thread;
    const int group = take_digit(block, tiles(SLOTS, TILE_SLOTS * GROUP));
    const int slot = (group * GROUP + tile_in_group) * TILE_SLOTS + slot_in_tile;
    const int first_row = block * TILE_ROWS + lane * PACK;
    if (slot >= SLOTS || column >= COLUMNS || first_row >= ROWS) return;

    const int view = f.view(slot);
    float sum[PACKS * PACK] = {};
    if (view >= 0)
        integrate(sum, f.source, first_row,
                  Ray::through<true>(view_at(f, view), column - MID_COLUMN, 0.0f));
    // All loads come before any store, so that they are in flight together.
#pragma unroll
    for (int i = 0; i < 2 * PACKS * PACK; ++i) {
        const int k = i % (PACKS * PACK), row = first_row + k / PACK * LANES * PACK + k % PACK;
        if (row >= ROWS) continue;
        if (i == k)
            sum[k] = f.element(slot, row, column, sum[k], 0.0f);
        else
            f.store(slot, row, column, sum[k]);
    }
}
