// Forward projection when each detector row sees one slice. All slices share their weights, so a
// thread follows one ray through PACK slices, and LANES threads cover neighbouring packs.

constexpr int TILE_ROWS = LANES * PACK, TILE_COLUMNS = THREADS / LANES / TILE_SLOTS;

INLINE Pack<PACK> integrate(const float* slices, const Ray& ray) {
    const int3 size = {NX, NY, NZ};
    const int count = ray.first(size);
    const index_t stride = ray.along(Strides{}), stride_a = ray.first(Strides{});
    Planes planes(ray.along(size));
    planes.keep_inside(ray.a, ray.da, count);

    Pack<PACK> sum = {};
    float plane = planes.begin - planes.middle;
#pragma unroll 4
    for (int index = planes.begin; index < planes.end; ++index, plane += 1.0f) {
        const Taps a(fmaf(plane, ray.da, ray.a) + (count - 1) * 0.5f, count);
        const auto low = Pack<PACK>::load(slices + (index * stride + a.low * stride_a));
        const auto high = Pack<PACK>::load(slices + (index * stride + a.high * stride_a));
#pragma unroll
        for (int k = 0; k < PACK; ++k) {
            sum.at[k] = fmaf(a.high_weight, high.at[k], fmaf(a.low_weight, low.at[k], sum.at[k]));
        }
    }
#pragma unroll
    for (int k = 0; k < PACK; ++k) sum.at[k] *= ray.length;
    return sum;
}

INLINE void run(const Fused& f) {
    unsigned block = blockIdx.x, thread = threadIdx.x;
    const int lane = take_digit(thread, LANES), column_in_tile = take_digit(thread, TILE_COLUMNS);
    const int slot = take_digit(block, tiles(SLOTS, TILE_SLOTS)) * TILE_SLOTS + thread;
    const int column =
        take_digit(block, tiles(COLUMNS, TILE_COLUMNS)) * TILE_COLUMNS + column_in_tile;
    const int row = block * TILE_ROWS + lane * PACK;
    if (slot >= SLOTS || column >= COLUMNS || row >= ROWS) return;

    const int view = f.view(slot);
    Pack<PACK> sum = {};
    if (view >= 0)
        sum = integrate(f.source + row,
                        Ray::through<true>(view_at(f, view), column - MID_COLUMN, 0.0f));
#pragma unroll
    for (int k = 0; k < PACK; ++k) {
        if (row + k < ROWS) sum.at[k] = f.element(slot, row + k, column, sum.at[k], 0.0f);
    }
#pragma unroll
    for (int k = 0; k < PACK; ++k) {
        if (row + k < ROWS) f.store(slot, row + k, column, sum.at[k]);
    }
}
