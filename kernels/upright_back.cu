// Backprojection from an upright detector.
//
// A line of voxels along z lands between two detector columns, so its warp works through a
// window. The lanes work out the landings of 32 views side by side.

constexpr int BATCH = SLOTS < 32 ? SLOTS : 32;

constexpr int TILE_Z = 32 * DEPTH, TILE_X = WARPS / TILE_Y;

// A warp's line of voxels along z, DEPTH to a lane. The volume is read and written in whole
// lines, which matters for small subsets: their time is that of one pass over memory.
struct VoxelLine {
    int x, y, first_z;

    INLINE VoxelLine() {
        unsigned block = blockIdx.x;
        // Many views want one slab's rows in L2; few want neighbouring blocks on neighbouring
        // memory.
        const int inner = SLOTS > 16 ? 0 : take_digit(block, tiles(NZ, TILE_Z));
        x = take_digit(block, tiles(NX, TILE_X)) * TILE_X + warp_index() % TILE_X;
        y = take_digit(block, tiles(NY, TILE_Y)) * TILE_Y + warp_index() / TILE_X;
        first_z = (inner + block) * TILE_Z;
    }

    INLINE bool exists() const { return x < NX && y < NY; }

    INLINE float3 start() const { return {x - MID_X, y - MID_Y, first_z - MID_Z}; }

    // All loads come before any store, so that they are in flight together.
    INLINE void finish(const Fused& f, float (&sum)[DEPTH], const float (&coverage)[DEPTH]) const {
        const int z = first_z + lane_index();
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            if (NZ % TILE_Z == 0 || z + 32 * k < NZ)
                sum[k] = f.element(z + 32 * k, y, x, sum[k], coverage[k]);
        }
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            if (NZ % TILE_Z == 0 || z + 32 * k < NZ) f.store(z + 32 * k, y, x, sum[k]);
        }
    }
};

// Where a line lands in one view: voxel i on row `row + i * step`.
struct alignas(16) Landing {
    float row, step;
    int first, last;  // the window, empty if the line is not seen
};

struct Workspace {
    alignas(16) float window[WINDOW];
    LinePair columns[BATCH];
    Landing landings[BATCH];
};

INLINE void land(const Fused& f, int slot, float3 start, LinePair& columns, Landing& landing) {
    const int index = slot < SLOTS ? f.view(slot) : -1;
    const View& view = view_at(f, max(index, 0));
    const Shadow shadow(view, start);
    const float scale = __frcp_rn(shadow.w), weight = WEIGHTED ? scale * scale : 1.0f;
    const Taps u(fmaf(shadow.u, scale, MID_COLUMN), COLUMNS);
    const float row = fmaf(shadow.v, scale, MID_ROW), step = view.v.z * scale;
    const float end = fmaf(TILE_Z - 1, step, row), lowest = fminf(row, end),
                highest = fmaxf(row, end);
    const bool seen =
        index >= 0 && u.low_weight + u.high_weight > 0.0f && highest > -1.0f && lowest < ROWS;
    const index_t detector = index_t(min(slot, SLOTS - 1)) * COLUMNS;
    columns = {(detector + u.low) * PITCH, (detector + u.high) * PITCH, weight * u.low_weight,
               weight * u.high_weight};
    // The margins cover the rounding of the voxels in between.
    landing = {row, step, seen ? Floor(lowest - 0.25f).index & ~3 : 0,
               seen ? Floor(highest + 1.25f).index : -1};
}

INLINE void run(const Fused& f) {
    __shared__ Workspace workspaces[WARPS];
    const int lane = lane_index();
    Workspace& shared = workspaces[warp_index()];
    const VoxelLine own;
    if (!own.exists()) return;

    float sum[DEPTH] = {}, coverage[DEPTH] = {};
    for (int begin = 0; begin < SLOTS; begin += BATCH) {
        if (lane < BATCH)
            land(f, begin + lane, own.start(), shared.columns[lane], shared.landings[lane]);
        __syncwarp();
        Share<ROWS> share;
        Landing coming;
        const auto fetch = [&](int index) {
            coming = shared.landings[index];
            share.place(f.source, coming.first, coming.last);
            share.fetch(shared.columns[index]);
        };
        fetch(0);
#pragma unroll 1
        for (int index = 0; index < BATCH; ++index) {
            const Landing landing = coming;
            const float across = share.low_weight + share.high_weight;
            share.blend(shared.window);
            __syncwarp();
            if (BATCH > 1) fetch(min(index + 1, BATCH - 1));
            if (landing.first <= landing.last) {
                const SharedArray<float> line(shared.window - landing.first / 2);
                const float row = fmaf(lane, landing.step, landing.row);
#pragma unroll
                for (int k = 0; k < DEPTH; ++k) {
                    const float position = fmaf(32 * k, landing.step, row);
                    sum[k] += resample(line, position);
                    coverage[k] = fmaf(across, covered(position, ROWS), coverage[k]);
                }
            }
            __syncwarp();
        }
    }
    own.finish(f, sum, coverage);
}
