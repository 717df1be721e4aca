// Forward projection onto an upright detector.
//
// The rays of one detector column cross each plane between the same two lines of voxels, so a
// warp takes a column, DEPTH rows a lane, and works through a window. The window stays put for 32
// planes, whose lines the lanes work out side by side. With few views, PARTS warps share a
// column's planes, to keep enough loads in flight.

constexpr int TILE_ROWS = 32 * DEPTH, TILE_COLUMNS = WARPS / PARTS;

struct Workspace {
    alignas(16) float window[WINDOW];
    LinePair lines[32];
};

INLINE void integrate(float (&sum)[DEPTH], const float* volume, const View& view, int column,
                      int first_row, int part, Workspace& shared) {
    const int lane = lane_index();
    const auto ray_of = [&](int row) {
        return Ray::through<true>(view, column - MID_COLUMN,
                                  min(first_row + row, ROWS - 1) - MID_ROW);
    };
    const bool rising = view.point_dv.z > 0.0f;
    const Ray bottom = ray_of(rising ? 0 : TILE_ROWS - 1), top = ray_of(rising ? TILE_ROWS - 1 : 0);
    float z[DEPTH], dz[DEPTH];
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
        const Ray ray = ray_of(lane + 32 * k);
        z[k] = ray.b + MID_Z;
        dz[k] = ray.db;
    }

    const int3 size = {NX, NY, NZ};
    Planes planes(bottom.along(size));
    planes.keep_inside(bottom.a, bottom.da, bottom.first(size));
    planes.keep_above(top.b, top.db, -MID_Z - 1.0f);
    planes.keep_above(-bottom.b, -bottom.db, -MID_Z - 1.0f);
    const int each = tiles(bottom.along(size), PARTS), end = min(planes.end, (part + 1) * each);

    for (int begin = max(planes.begin, part * each); begin < end; begin += 32) {
        const int count = min(end - begin, 32);
        float plane = begin - planes.middle;
        const Taps a(fmaf(plane + lane, bottom.da, bottom.a) + (bottom.first(size) - 1) * 0.5f,
                     bottom.first(size));
        const index_t start = min(begin + lane, end - 1) * bottom.along(Strides{}),
                      stride = bottom.first(Strides{});
        shared.lines[lane] = {start + a.low * stride, start + a.high * stride, a.low_weight,
                              a.high_weight};

        // The margins cover the rounding of the rays in between.
        const float lowest =
            fmaf(plane + (bottom.db < 0.0f ? count - 1 : 0), bottom.db, bottom.b) + (MID_Z - 0.25f);
        const float highest =
            fmaf(plane + (top.db > 0.0f ? count - 1 : 0), top.db, top.b) + (MID_Z + 1.25f);
        const int first = Floor(lowest).index & ~3;
        Share<NZ> share;
        share.place(volume, first, Floor(highest).index);
        const SharedArray<float> line(shared.window - first / 2);
        __syncwarp();

        share.fetch(shared.lines[0]);
#pragma unroll 1
        for (int index = 0; index < count; ++index, plane += 1.0f) {
            share.blend(shared.window);
            __syncwarp();
            share.fetch(shared.lines[min(index + 1, 31)]);
#pragma unroll
            for (int k = 0; k < DEPTH; ++k) sum[k] += resample(line, fmaf(plane, dz[k], z[k]));
            __syncwarp();
        }
    }
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) sum[k] *= ray_of(lane + 32 * k).length;
}

INLINE void run(const Fused& f) {
    __shared__ Workspace shared[WARPS];
    const int lane = lane_index(), warp = warp_index(), part = warp / TILE_COLUMNS;
    unsigned block = blockIdx.x;
    // The blocks that run together take a few views, and find each other's planes in L2. In a whole
    // turn, a column's rays pass near those of the mirrored column in the opposite view.
    const int place_in_group = take_digit(block, GROUP),
              tile = take_digit(block, tiles(COLUMNS, TILE_COLUMNS));
    const int place = take_digit(block, tiles(SLOTS, GROUP)) * GROUP + place_in_group;
    const bool is_opposite = WHOLE_TURN && place % 2 == 1;
    const int slot = !WHOLE_TURN ? place : place / 2 + (is_opposite ? tiles(SLOTS, 2) : 0);
    const int column =
        (is_opposite ? tiles(COLUMNS, TILE_COLUMNS) - 1 - tile : tile) * TILE_COLUMNS +
        warp % TILE_COLUMNS;
    const int first_row = block * TILE_ROWS;
    if (SLOTS % GROUP != 0 && place >= SLOTS) return;

    float sum[DEPTH] = {};
    if (column < COLUMNS && f.view(slot) >= 0) {
        integrate(sum, f.source, view_at(f, f.view(slot)), column, first_row, part, shared[warp]);
    }
    if constexpr (PARTS > 1) {
        __shared__ float partial[WARPS][DEPTH][32];
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) partial[warp][k][lane] = sum[k];
        __syncthreads();
        if (part > 0) return;
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            for (int other = 1; other < PARTS; ++other)
                sum[k] += partial[warp + other * TILE_COLUMNS][k][lane];
        }
    }
    if (column >= COLUMNS) return;
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
        const int row = first_row + lane + 32 * k;
        if (row < ROWS) f.store(slot, row, column, f.element(slot, row, column, sum[k], 0.0f));
    }
}
