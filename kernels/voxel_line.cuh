// A warp's line of voxels along z, DEPTH to a lane. The volume is read and written in whole
// lines, which matters for small subsets: their time is that of one pass over memory.

constexpr int TILE_Z = 32 * DEPTH, TILE_X = WARPS / TILE_Y;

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
