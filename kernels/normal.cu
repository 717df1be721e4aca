// One slice's normal matrix. Its column for a voxel is the sum over the rays through that voxel of
// their weight there times their weights everywhere.
//
// A warp makes a square of that image in shared memory. Its lanes first each find a view's ray, and
// then take those rays in turn, a lane for each plane. So the order of the sum is fixed, and the
// weights are the adjoint's to the bit.

constexpr int SIDE = 32;

INLINE void run(int first, Real* result, const View* views) {
    __shared__ double sums[SIDE][SIDE + 1];
    unsigned block = blockIdx.x;
    const int lane = threadIdx.x, x0 = take_digit(block, tiles(NX, SIDE)) * SIDE;
    const int y0 = take_digit(block, tiles(NY, SIDE)) * SIDE, own = first + block;
    const float3 voxel = {own % NX - MID_X, own / NX - MID_Y, 0.0f};
    const float3 corner = {x0 - MID_X, y0 - MID_Y, 0.0f};
    for (int y = 0; y < SIDE; ++y) sums[y][lane] = 0.0;

    for (int batch = 0; batch < SLOTS; batch += SIDE) {
        const View& view = views[min(batch + lane, SLOTS - 1)];
        const float w = dot(view.w, voxel.x, voxel.y, 0.0f);
        int2 columns = columns_touching<true>(view, dot(view.u, voxel.x, voxel.y, 0.0f) / w, w);
        if (batch + lane >= SLOTS) columns.y = -1;
        for (int column = columns.x; __any_sync(~0u, column <= columns.y); ++column) {
            const Ray ray = Ray::through<true>(view, column - MID_COLUMN, 0.0f);
            const float weight = ray.length * ray.first_weight(voxel);
            const float enters = fmaf(ray.along(corner), ray.da, ray.a) - ray.first(corner);
            const float leaves = fmaf(SIDE - 1, ray.da, enters);
            const bool crosses = fmaxf(enters, leaves) > -2 && fminf(enters, leaves) < SIDE + 1;
            unsigned rays = __ballot_sync(~0u, column <= columns.y && weight > 0 && crosses);
            for (; rays != 0; rays &= rays - 1) {
                const int finder = __ffs(rays) - 1;
                const auto told = [&](float own) { return __shfl_sync(~0u, own, finder); };
                const Axes axes = {__shfl_sync(~0u, ray.axis, finder)};
                const float position = fmaf(axes.along(corner) + lane, told(ray.da), told(ray.a));
                const float length = told(ray.length), start = axes.first(corner);
                const double here = told(weight);
                const Floor low(position - start);
                __syncwarp();
                for (int k = 0; k < 2; ++k) {
                    const int cell = low.index + k;
                    const float there = length * tent(position - (start + cell));
                    if (within(cell, SIDE))
                        (axes.axis == 0 ? sums[cell][lane] : sums[lane][cell]) += here * there;
                }
            }
        }
    }
    __syncwarp();
    for (int y = 0; y < SIDE && y0 + y < NY && x0 + lane < NX; ++y)
        result[(block * index_t(NY) + y0 + y) * NX + x0 + lane] = sums[y][lane];
}
