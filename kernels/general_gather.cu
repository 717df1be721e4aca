// Backprojection and the exact adjoint along any trajectory. A thread owns DEPTH voxels of one
// line along z, LANES apart.

constexpr int TILE_Z = LANES * DEPTH, TILE_X = THREADS / LANES;

INLINE float interpolate(const float* detector, float u, float v) {
    const Taps column(u + MID_COLUMN, COLUMNS), row(v + MID_ROW, ROWS);
    const index_t low = index_t(column.low) * PITCH, high = index_t(column.high) * PITCH;
    return column.low_weight * (row.low_weight * detector[low + row.low] +
                                row.high_weight * detector[low + row.high]) +
           column.high_weight * (row.low_weight * detector[high + row.low] +
                                 row.high_weight * detector[high + row.high]);
}

INLINE float transpose(const float* detector, const View& view, float3 voxel) {
    const float w = dot(view.w, voxel.x, voxel.y, voxel.z), scale = __frcp_rn(w);
    const float u = dot(view.u, voxel.x, voxel.y, voxel.z) * scale,
                v = dot(view.v, voxel.x, voxel.y, voxel.z) * scale;
    const int2 columns = columns_touching<false>(view, u, w), rows = rows_touching(view, u, v, w);
    float sum = 0.0f;
    for (int column = columns.x; column <= columns.y; ++column) {
        for (int row = rows.x; row <= rows.y; ++row) {
            const Ray ray = Ray::through<false>(view, column - MID_COLUMN, row - MID_ROW);
            const float weight = ray.length * ray.first_weight(voxel) * ray.second_weight(voxel);
            sum += weight * detector[index_t(column) * PITCH + row];
        }
    }
    return sum;
}

INLINE void run(const Fused& f) {
    unsigned block = blockIdx.x;
    const int x = take_digit(block, tiles(NX, TILE_X)) * TILE_X + threadIdx.x / LANES;
    const int y = take_digit(block, NY);
    const int z = block * TILE_Z + threadIdx.x % LANES;
    if (x >= NX) return;

    float sum[DEPTH] = {}, coverage[DEPTH] = {};
    const int2 slots = slots_seeing(f, block * TILE_Z, block * TILE_Z + TILE_Z - 1);
    for (int slot = slots.x; slot < slots.y && f.view(slot) >= 0; ++slot) {
        const View view = view_at(f, f.view(slot));
        const Weights weights(view, x - MID_X, y - MID_Y);
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            const float3 p = {x - MID_X, y - MID_Y, min(z + k * LANES, NZ - 1) - MID_Z};
            if (ADJOINT) {
                sum[k] += transpose(detector_of(f, slot), view, p);
            } else {
                const Shadow shadow(view, p.x, p.y, p.z);
                const float scale = __frcp_rn(shadow.w), u = shadow.u * scale, v = shadow.v * scale;
                sum[k] += (WEIGHTED ? scale * scale : 1.0f) * weights.at(p.z) *
                          interpolate(detector_of(f, slot), u, v);
                coverage[k] += covered(u + MID_COLUMN, COLUMNS) * covered(v + MID_ROW, ROWS);
            }
        }
    }
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
        if (z + k * LANES < NZ) sum[k] = f.element(z + k * LANES, y, x, sum[k], coverage[k]);
    }
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
        if (z + k * LANES < NZ) f.store(z + k * LANES, y, x, sum[k]);
    }
}
