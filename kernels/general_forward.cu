// Forward projection along any trajectory: one ray a thread.

constexpr int TILE_ROWS = LANES, TILE_COLUMNS = THREADS / LANES;

constexpr int STRETCH = 8;

// With the axis known here, so are the strides.
template <int AXIS>
INLINE float integrate(const float* volume, Ray ray) {
    ray.axis = AXIS;
    const int3 size = {NX, NY, NZ};
    const int count_a = ray.first(size), count_b = ray.second(size);
    const index_t stride = ray.along(Strides{}), stride_a = ray.first(Strides{}),
                  stride_b = ray.second(Strides{});
    Planes planes(ray.along(size));
    planes.keep_inside(ray.a, ray.da, count_a);
    planes.keep_inside(ray.b, ray.db, count_b);

    // Lanes move together, so that they read neighbouring voxels of one plane. Well inside the
    // volume their taps need no tests.
    const float mid_a = (count_a - 1) * 0.5f, mid_b = (count_b - 1) * 0.5f;
    float sum = 0.0f;
    for (int begin = planes.begin & ~(STRETCH - 1); begin < planes.end; begin += STRETCH) {
        const float first = begin - planes.middle, last = first + (STRETCH - 1);
        const auto is_inside = [&](float offset, float slope, float middle) {
            return fmaxf(fabsf(fmaf(first, slope, offset)), fabsf(fmaf(last, slope, offset))) <
                   middle - 0.125f;
        };
        if (last <= planes.middle && is_inside(ray.a, ray.da, mid_a) &&
            is_inside(ray.b, ray.db, mid_b)) {
#pragma unroll
            for (int k = 0; k < STRETCH; ++k) {
                const float a = fmaf(first + k, ray.da, ray.a) + mid_a,
                            b = fmaf(first + k, ray.db, ray.b) + mid_b;
                const Floor left(a), below(b);
                const float *low = volume + ((begin + k) * stride + left.index * stride_a +
                                             below.index * stride_b),
                            *high = low + stride_a;
                const float up = b - below.value;
                sum += bilinear(a - left.value, up, low[0], low[stride_b], high[0], high[stride_b]);
            }
            continue;
        }
#pragma unroll 2
        for (int index = begin; index < min(begin + STRETCH, planes.end); ++index) {
            const Taps a(fmaf(index - planes.middle, ray.da, ray.a) + mid_a, count_a);
            const Taps b(fmaf(index - planes.middle, ray.db, ray.b) + mid_b, count_b);
            const index_t low = index * stride + a.low * stride_a,
                          high = index * stride + a.high * stride_a;
            const index_t near = b.low * stride_b, far = b.high * stride_b;
            sum += a.low_weight *
                       (b.low_weight * volume[low + near] + b.high_weight * volume[low + far]) +
                   a.high_weight *
                       (b.low_weight * volume[high + near] + b.high_weight * volume[high + far]);
        }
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
        const Ray ray = Ray::through<false>(view_at(f, view), column - MID_COLUMN, row - MID_ROW);
        sum = ray.axis == 0   ? integrate<0>(f.source, ray)
              : ray.axis == 1 ? integrate<1>(f.source, ray)
                              : integrate<2>(f.source, ray);
    }
    f.store(slot, row, column, f.element(slot, row, column, sum, 0.0f));
}
