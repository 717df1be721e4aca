// The exact transpose of the forward projection onto an upright detector, as a gather.
//
// In each view, up to FOOTPRINT detector columns have rays that touch a line of voxels. The lanes
// examine 32 such columns side by side. For each that counts, the warp stages its pixels times
// their rays' step lengths in a window, and each voxel sums the up to TAPS rows that reach it.

// One detector column as a line of voxels sees it.
struct alignas(16) Column {
    index_t offset;
    int first, last;              // the window
    float row, step;              // voxel i is touched by the rows just above `row + i * step`
    float spacing;                // between two rows' rays, in voxels
    float weight;                 // the rays' weight across z, over their driving component
    float flat, rise, rise_step;  // row r's direction in mm has the squared length flat + (rise + r
                                  // * rise_step)^2
};

struct Workspace {
    alignas(16) float window[WINDOW];
    Column columns[32];
};

INLINE bool examine(const Fused& f, int candidate, float3 start, Column& found) {
    const int slot = candidate / FOOTPRINT, index = slot < SLOTS ? f.view(slot) : -1;
    if (index < 0) return false;
    const View& view = view_at(f, index);
    const float w = dot(view.w, start.x, start.y, 0.0f);
    const int2 columns =
        footprint<true>(view, view.u, dot(view.u, start.x, start.y, 0.0f) / w, w, COLUMNS);
    const int column = columns.x + candidate % FOOTPRINT;
    if (column > columns.y) return false;

    const float u = column - MID_COLUMN;
    const Ray ray = Ray::through<true>(view, u, 0.0f);
    const float3 p = at_pixel(view.point, view.point_du, view.point_dv, u, 0.0f);
    const float3 d = at_pixel(view.direction, view.direction_du, view.direction_dv, u, 0.0f);
    // In the line's plane the middle row's ray is at `z`, and the next row's `dz` further.
    const float z = fmaf(ray.along(start), ray.db, ray.b);
    const float dz = fmaf((ray.along(start) - ray.along(p)) / ray.along(d), view.direction_dv.z,
                          view.point_dv.z);
    const float step = __frcp_rn(dz), row = fmaf(start.z - z, step, MID_ROW) - fabsf(step);
    const float end = fmaf(TILE_Z - 1, step, row), lowest = fminf(row, end),
                highest = fmaxf(row, end) + TAPS;
    const float weight = ray.first_weight(start) / fabsf(ray.along(d));
    if (weight == 0.0f || highest < 0.0f || lowest >= ROWS) return false;

    const float x_mm = d.x * VOXEL_X, y_mm = d.y * VOXEL_Y,
                rise_step = view.direction_dv.z * VOXEL_Z;
    found = {(index_t(slot) * COLUMNS + column) * PITCH,
             Floor(lowest + 0.75f).index & ~3,
             Floor(highest + 0.25f).index,
             row,
             step,
             fabsf(dz),
             weight,
             x_mm * x_mm + y_mm * y_mm,
             fmaf(-MID_ROW, rise_step, d.z * VOXEL_Z),
             rise_step};
    return true;
}

INLINE void stage(const float* source, const Column& column, float* window) {
    const int first = column.first + 4 * lane_index();
    float4 pixels[PASSES];
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
        const int row = first + 128 * pass;
        const bool inside = row <= column.last && within(row, ROWS);
        pixels[pass] =
            inside ? __ldg(reinterpret_cast<const float4*>(source + (column.offset + first)) +
                           32 * pass)
                   : float4{};
    }
    const float first_rise = fmaf(first, column.rise_step, column.rise);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
        const auto scale = [&](float pixel, int k) {
            const bool padding = ROWS % 4 != 0 && k >= ROWS % 4 && first + 128 * pass + k >= ROWS;
            const float rise = fmaf(128 * pass + k, column.rise_step, first_rise);
            return padding ? 0.0f
                           : pixel * column.weight * fast_sqrt(fmaf(rise, rise, column.flat));
        };
        const float4 p = pixels[pass];
        if (first + 128 * pass <= column.last) {
            reinterpret_cast<float4*>(window)[lane_index() + 32 * pass] = {
                scale(p.x, 0), scale(p.y, 1), scale(p.z, 2), scale(p.w, 3)};
        }
    }
}

template <int ROWS_IN_REACH>
INLINE void gather(float (&sum)[DEPTH], const Column& column, const float* window) {
    const SharedArray<float> above(window - column.first + 1);
    const float row = fmaf(lane_index(), column.step, column.row);
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
        const float position = fmaf(32 * k, column.step, row);
        const Floor below(position);
        const float distance = fmaf(below.value - position, column.spacing, -1.0f);
#pragma unroll
        for (int tap = 0; tap < ROWS_IN_REACH; ++tap) {
            sum[k] =
                fmaf(tent(fmaf(tap + 1, column.spacing, distance)), above.at(below)[tap], sum[k]);
        }
    }
}

INLINE void run(const Fused& f) {
    __shared__ Workspace workspaces[WARPS];
    Workspace& shared = workspaces[warp_index()];
    const VoxelLine own;
    if (!own.exists()) return;

    float sum[DEPTH] = {};
    for (int begin = 0; begin < SLOTS * FOOTPRINT; begin += 32) {
        unsigned found = __ballot_sync(
            ~0u, examine(f, begin + lane_index(), own.start(), shared.columns[lane_index()]));
        __syncwarp();
        for (; found != 0; found &= found - 1) {
            const Column column = shared.columns[__ffs(found) - 1];
            stage(f.source, column, shared.window);
            __syncwarp();
            // Rays spread toward the detector, so on that side of the volume fewer reach a voxel.
            if (column.spacing * (TAPS - 1) >= 2.0f)
                gather<TAPS - 1>(sum, column, shared.window);
            else
                gather<TAPS>(sum, column, shared.window);
            __syncwarp();
        }
    }
    own.finish(f, sum, {});
}
