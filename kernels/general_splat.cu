// The exact transpose of the backprojection along any trajectory, as a gather: a pixel looks for
// the voxels that land less than a pixel from it. A thread owns DEPTH pixels of one column, LANES
// apart. On an UPRIGHT detector those share their lines of voxels.

constexpr int TILE_ROWS = LANES * DEPTH, TILE_COLUMNS = THREADS / LANES;
constexpr int CORNERS = UPRIGHT ? 2 : 4;

// Adds a line of voxels whose middle lands on `middle`, and which are `rise` rows apart.
INLINE void add_line(float (&sum)[DEPTH], const float* line, float weight, const Weights& weights,
                     float middle, float rise, int first_row) {
    const float step = reciprocal(rise);
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
        const int row = min(first_row + k * LANES, ROWS - 1);
        if (SLICEWISE) {
            sum[k] = fmaf(weight, line[row], sum[k]);
            continue;
        }
        const float z = (row - MID_ROW - middle) * step;
        const float first = clamp(ceilf(z + (MID_Z - 0.5f * TAPS)), 0.0f, NZ - TAPS);
        const float* voxels = line + int(first);
        const float distance = first - MID_Z - z;
#pragma unroll 4
        for (int tap = 0; tap < TAPS; ++tap)
            sum[k] =
                fmaf(weight * weights.at(first + (tap - MID_Z)) * tent((distance + tap) * rise),
                     voxels[tap], sum[k]);
    }
}

// The first and the last of so many voxels along an axis that lie between the corners' places.
template <class Place>
INLINE int2 between(const Ray (&corners)[CORNERS], bool surround, int count, Place place) {
    if (!surround) return {0, count - 1};
    float low = place(corners[0]), high = low;
#pragma unroll
    for (int k = 1; k < CORNERS; ++k) {
        low = fminf(low, place(corners[k]));
        high = fmaxf(high, place(corners[k]));
    }
    const float middle = (count - 1) * 0.5f;
    return {int(ceilf(clamp(low + middle, 0.0f, count))),
            int(floorf(clamp(high + middle, -1.0f, count - 1)))};
}

INLINE void gather(float (&sum)[DEPTH], const float* volume, const View& view, int column,
                   int row) {
    const float u = column - MID_COLUMN, v = UPRIGHT ? 0.0f : row - MID_ROW;
    const Axes axes = Ray::through<UPRIGHT>(view, u, v);
    const int3 size = {NX, NY, NZ};

    // These rays surround those voxels, if all of them cross the planes the same way.
    Ray corners[CORNERS];
    bool surround = true;
#pragma unroll
    for (int k = 0; k < CORNERS; ++k) {
        const float across = u + (k % 2 ? 1.0f : -1.0f),
                    along = UPRIGHT ? v : v + (k / 2 ? 1.0f : -1.0f);
        corners[k] = Ray::driven(axes.axis, view, across, along);
        surround &=
            axes.along(direction_at(view, across, along)) * axes.along(direction_at(view, u, v)) >
            0.0f;
    }

    for (int index = 0; index < axes.along(size); ++index) {
        const float plane = index - (axes.along(size) - 1) * 0.5f;
        const auto first = [&](const Ray& ray) { return fmaf(plane, ray.da, ray.a); };
        const auto second = [&](const Ray& ray) { return fmaf(plane, ray.db, ray.b); };
        const int2 firsts = between(corners, surround, axes.first(size), first),
                   seconds =
                       UPRIGHT ? int2{0, 0} : between(corners, surround, axes.second(size), second);
        for (int a = firsts.x; a <= firsts.y; ++a) {
            for (int b = seconds.x; b <= seconds.y; ++b) {
                const int x = axes.axis == 0 ? index : a, z = axes.axis == 2 ? index : b,
                          y = axes.axis == 0   ? a
                              : axes.axis == 1 ? index
                                               : b;
                const float3 p = {x - MID_X, y - MID_Y, UPRIGHT ? 0.0f : z - MID_Z};
                const Shadow shadow(view, p.x, p.y, p.z);
                const Weights weights(view, p.x, p.y);
                const float scale = reciprocal(shadow.w), height = shadow.v * scale;
                const float weight =
                    (WEIGHTED ? scale * scale : 1.0f) * tent(fmaf(shadow.u, scale, -u));
                const float* line = volume + (x * STRIDE_X + y * STRIDE_Y);
                if (UPRIGHT)
                    add_line(sum, line, weight, weights, height, view.v.z * scale, row);
                else
                    sum[0] = fmaf(weight * weights.at(p.z) * tent(height - v), line[z], sum[0]);
            }
        }
    }
}

INLINE void run(const Fused& f) {
    unsigned block = blockIdx.x;
    const int slot = take_digit(block, SLOTS);
    const int column =
        take_digit(block, tiles(COLUMNS, TILE_COLUMNS)) * TILE_COLUMNS + threadIdx.x / LANES;
    const int row = block * TILE_ROWS + threadIdx.x % LANES;
    if (column >= COLUMNS || row >= ROWS) return;

    float sum[DEPTH] = {};
    if (f.view(slot) >= 0) gather(sum, f.source, View(view_at(f, f.view(slot))), column, row);
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
        const int own = row + k * LANES;
        if (own < ROWS) f.store(slot, own, column, f.element(slot, own, column, sum[k], 0.0f));
    }
}
