// Forward projection along any trajectory: one ray a thread.

constexpr int TILE_ROWS = LANES, TILE_COLUMNS = THREADS / LANES;

INLINE float integrate(const float* volume, const Ray& ray) {
    const int3 size = {NX, NY, NZ};
    const int count_a = ray.first(size), count_b = ray.second(size);
    const index_t stride = ray.along(Strides{}), stride_a = ray.first(Strides{}),
                  stride_b = ray.second(Strides{});
    Planes planes(ray.along(size));
    planes.keep_inside(ray.a, ray.da, count_a);
    planes.keep_inside(ray.b, ray.db, count_b);

    // Lanes start together, so that they read neighbouring voxels of one plane.
    const int begin = planes.begin & ~15;
    float sum = 0.0f, plane = begin - planes.middle;
#pragma unroll 2
    for (int index = begin; index < planes.end; ++index, plane += 1.0f) {
        const Taps a(fmaf(plane, ray.da, ray.a) + (count_a - 1) * 0.5f, count_a);
        const Taps b(fmaf(plane, ray.db, ray.b) + (count_b - 1) * 0.5f, count_b);
        const index_t low = index * stride + a.low * stride_a,
                      high = index * stride + a.high * stride_a;
        const index_t near = b.low * stride_b, far = b.high * stride_b;
        sum +=
            a.low_weight * (b.low_weight * volume[low + near] + b.high_weight * volume[low + far]) +
            a.high_weight *
                (b.low_weight * volume[high + near] + b.high_weight * volume[high + far]);
    }
    return sum * ray.length;
}

INLINE void run(const Fused& f) {
    unsigned block = blockIdx.x;
    const int slot = take_digit(block, SLOTS);
    const int column =
        take_digit(block, tiles(COLUMNS, TILE_COLUMNS)) * TILE_COLUMNS + threadIdx.x / LANES;
    const int row = block * TILE_ROWS + threadIdx.x % LANES;
    if (column >= COLUMNS || row >= ROWS) return;

    const int view = f.view(slot);
    float sum = 0.0f;
    if (view >= 0) {
        sum = integrate(f.source,
                        Ray::through<false>(view_at(f, view), column - MID_COLUMN, row - MID_ROW));
    }
    f.store(slot, row, column, f.element(slot, row, column, sum, 0.0f));
}
