// Backprojects one view, runs the epilogue, and projects the result onto the next view.
//
// A block makes a brick of TILE_A x TILE_B lines of DEPTH voxels, and keeps it in shared memory. It
// projects that alone, as if the rest of the volume were zero, and leaves this shadow in the
// workspace. `add_shadows` then follows each ray through the bricks, in a fixed order.

constexpr int LINE_PITCH = DEPTH + 1, PLANE_PITCH = (TILE_A + 1) * LINE_PITCH;
constexpr int BRICKS_X = tiles(NX, TILE_A), BRICKS_Y = tiles(NY, TILE_B),
              BRICKS_Z = tiles(NZ, DEPTH);
// A warp projects onto one column at a time. Each lane takes up to this many rows, 32 apart.
constexpr int EACH = tiles(SHADOW_ROWS, 32);

// Zeros surround the brick, so each index may be one outside it.
INLINE float* line_at(int x, int y) {
    return patches + (y + 1) * PLANE_PITCH + (x + 1) * LINE_PITCH + 1;
}

// Leaves each thread's sums in its line of the brick. Returns where that line lands: its coverage
// across the detector, its first row and the rows' step.
INLINE float3 backproject(const Fused& f, const Bundle& own, const Landing& landing) {
    fetch_patch(f, 0, landing.bounds, patches);
    const float3 p = start_of(own);
    const float scale = reciprocal(dot(landing.w, p.x, p.y, 0.0f)), step = landing.v.z * scale;
    const float column =
        fmaf(dot(landing.u, p.x, p.y, 0.0f), scale, MID_COLUMN - landing.bounds.line);
    const float row = fmaf(dot(landing.v, p.x, p.y, p.z), scale, MID_ROW - landing.bounds.first);
    await_fetches();
    __syncthreads();
    float sum[DEPTH] = {};
    const bool is_seen = landing.bounds.lines > 0;
    if (is_seen) resample(sum, Blend::at(patches, column, 1.0f), row, step);
    __syncthreads();

    float* line =
        line_at(own.a_of(lane_index()) - own.first_a, own.b_of(lane_index()) - own.first_b);
#pragma unroll
    for (int k = -1; k < DEPTH; ++k) line[k] = k < 0 ? 0.0f : sum[max(k, 0)];
    // A position that is clamped to the border also reads the cell beyond it, with no weight.
    for (int i = threadIdx.x; i < 2 * PLANE_PITCH + LINE_PITCH + 2; i += THREADS) {
        if (i < PLANE_PITCH) patches[i] = 0.0f;
        patches[(TILE_B + 1) * PLANE_PITCH + i] = 0.0f;
    }
    for (int i = threadIdx.x; i < TILE_B * LINE_PITCH; i += THREADS)
        line_at(-1, i / LINE_PITCH)[i % LINE_PITCH - 1] = 0.0f;
    __syncwarp();
    return {is_seen ? covered(column + landing.bounds.line, COLUMNS) : 0.0f,
            row + landing.bounds.first, step};
}

// Runs the epilogue on a warp's 32 lines, with its lanes along z.
INLINE void update(const Fused& f, const Bundle& own, float3 landed, bool is_even) {
    constexpr int PARTS = DEPTH / 32, AT_ONCE = 32;
#pragma unroll
    for (int begin = 0; begin < 32 * PARTS; begin += AT_ONCE) {
        float values[AT_ONCE];
        // All loads come before any store, so that they are in flight together.
#pragma unroll
        for (int i = 0; i < 2 * AT_ONCE; ++i) {
            const int k = i % AT_ONCE, holder = (begin + k) / PARTS;
            const int x = own.a_of(holder), y = own.b_of(holder),
                      along = (begin + k) % PARTS * 32 + lane_index();
            float& voxel = line_at(x - own.first_a, y - own.first_b)[along];
            const bool exists = (NX % TILE_A == 0 || x < NX) && (NY % TILE_B == 0 || y < NY) &&
                                (NZ % DEPTH == 0 || own.first + along < NZ);
            if (i < AT_ONCE) {
                float coverage = COVERAGE ? __shfl_sync(~0u, landed.x, holder) : 0.0f;
                if (COVERAGE && !is_even)
                    coverage *= covered(fmaf(along, __shfl_sync(~0u, landed.z, holder),
                                             __shfl_sync(~0u, landed.y, holder)),
                                        ROWS);
                values[k] = exists ? f.element(own.first + along, y, x, voxel, coverage) : 0.0f;
            } else {
                voxel = values[k];
                if (exists) f.store(own.first + along, y, x, values[k]);
            }
        }
    }
}

// The pixels whose rays may touch the brick: the first column and row, and how many of each.
INLINE int4 shadow_of(const View& view, const Bundle& own) {
    const int corner = lane_index();
    const float x = (corner & 1 ? own.last_a() + 1 : own.first_a - 1) - MID_X,
                y = (corner & 2 ? own.last_b() + 1 : own.first_b - 1) - MID_Y,
                z = own.first + (corner & 4 ? DEPTH : -1) - MID_Z;
    const float scale = reciprocal(dot(view.w, x, y, z));
    const auto cells = [](float position, int extent, int most) {
        Range range;
        range.add(position);
#pragma unroll
        for (int other = 1; other < 8; other *= 2) {
            const float low = __shfl_xor_sync(~0u, range.low, other),
                        high = __shfl_xor_sync(~0u, range.high, other);
            range = {fminf(range.low, low), fmaxf(range.high, high)};
        }
        const int first = ceilf(clamp(range.low, 0.0f, extent));
        return int2{first, clamped(int(floorf(clamp(range.high, -1.0f, extent - 1))) + 1 - first,
                                   most + 1)};
    };
    const int2 columns =
                   cells(fmaf(dot(view.u, x, y, z), scale, MID_COLUMN), COLUMNS, SHADOW_COLUMNS),
               rows = cells(fmaf(dot(view.v, x, y, z), scale, MID_ROW), ROWS, SHADOW_ROWS);
    return {columns.x, rows.x, rows.y > 0 ? columns.y : 0, rows.y};
}

// A position along one of the brick's axes of SIDE voxels. It is kept as a share of the way from
// the zero before them to the zero after, so that an addition clamps it for free.
template <int SIDE>
struct Position {
    static constexpr float SCALE = 1.0f / (SIDE + 1);
    int cell;  // counted from that first zero, plus Floor's bias
    float fraction;

    INLINE explicit Position(float share) {
        const float shifted = __fmaf_rd(__saturatef(share), SIDE + 1, Floor::SHIFT);
        cell = __float_as_int(shifted);
        fraction = fmaf(__saturatef(share), SIDE + 1, Floor::SHIFT - shifted);
    }
};

// Adds up the samples of COUNT of a column's rays within the brick.
template <int AXIS, int COUNT>
INLINE void integrate(float (&sums)[EACH], const Fan& fan, const Bundle& own) {
    constexpr int PLANES = AXIS == 0 ? TILE_A : TILE_B, LINES = AXIS == 0 ? TILE_B : TILE_A;
    constexpr int TO_PLANE = AXIS == 0 ? LINE_PITCH : PLANE_PITCH,
                  TO_LINE = AXIS == 0 ? PLANE_PITCH : LINE_PITCH;
    typedef Position<LINES> Across;
    typedef Position<DEPTH> Along;
    const float2 corner = {own.first_a - MID_X, own.first_b - MID_Y};
    const float first = AXIS == 0 ? corner.x : corner.y;
    const float a = fmaf(first, fan.da, fan.a) - (AXIS == 0 ? corner.y : corner.x) + 1.0f;
    const float b = (fmaf(first, fan.db, fan.b) - (own.first - MID_Z) + 1.0f) * Along::SCALE;
    const float spacing = fan.spacing_at(first) * (32 * Along::SCALE);

    const float inverse = reciprocal(copysignf(fmaxf(fabsf(fan.da), 1e-12f), fan.da));
    const float enters = -a * inverse, leaves = (LINES + 1 - a) * inverse;
    const float end = fminf(fmaxf(enters, leaves), PLANES - 0.5f);
    float plane = ceilf(clamp(fminf(enters, leaves), 0.0f, PLANES));
    const unsigned bias = Floor::BIAS * (TO_LINE + 1u);
    for (unsigned start = (int(plane) + 1) * TO_PLANE - bias; plane < end;
         plane += 1.0f, start += TO_PLANE) {
        const Across across(fmaf(plane, fan.da * Across::SCALE, a * Across::SCALE));
        const float lowest = fmaf(plane, fan.db * Along::SCALE, b);
        const float step = fmaf(plane, fan.spacing_change * (32 * Along::SCALE), spacing);
        const unsigned line = start + across.cell * unsigned(TO_LINE);
#pragma unroll
        for (int k = 0; k < COUNT; ++k) {
            const Along along(fmaf(k, step, lowest));
            const float* cell = patches + (line + along.cell);
            sums[k] += bilinear(across.fraction, along.fraction, cell[0], cell[1], cell[TO_LINE],
                                cell[TO_LINE + 1]);
        }
    }
}

// While this block projects, it leaves the memory idle. So it starts the epilogue's loads of a block
// that gets to them soon. A block much further on would find them gone from L2.
INLINE void prefetch_ahead(const Fused& f) {
    unsigned multiprocessors;
    asm("mov.u32 %0, %%nsmid;" : "=r"(multiprocessors));
    const Bundle next(true, min(blockIdx.x + multiprocessors, gridDim.x - 1));
#pragma unroll
    for (int k = 0; k < DEPTH; k += 32) f.prefetch(min(next.first + k, NZ - 1), next.b, next.a);
}

INLINE void run(const Fused& f) {
    __shared__ Landing landings[1];
    const Bundle own(true);
    // This early, its loads wait alongside those of the landing.
    const View& view = view_at(f, max(f.view_ahead(), 0));
    const int4 shadow = shadow_of(view, own);
    land(f, own, 0, landings);
    const float3 landed = backproject(f, own, landings[0]);
    if (is_within_rows(landings[0].bounds))
        update(f, own, landed, true);
    else
        update(f, own, landed, false);
    prefetch_ahead(f);
    if (f.view_ahead() < 0) return;

    float* result = f.workspace + index_t(blockIdx.x) * SHADOW;
    if (threadIdx.x == 0) *reinterpret_cast<int4*>(result) = shadow;
    __syncthreads();
    const int row = lane_index();
    for (int column = threadIdx.x / 32; column < shadow.z; column += THREADS / 32) {
        const float u = shadow.x + column - MID_COLUMN;
        const Fan fan(view, u, Ray::through<true>(view, u, shadow.y + row - MID_ROW));
        float sums[EACH] = {};
        // Most shadows are shorter than the longest.
        const bool is_short = shadow.w <= (EACH - 1) * 32;
        if (fan.axis == 0)
            is_short ? integrate<0, EACH - 1>(sums, fan, own) : integrate<0, EACH>(sums, fan, own);
        else
            is_short ? integrate<1, EACH - 1>(sums, fan, own) : integrate<1, EACH>(sums, fan, own);
#pragma unroll
        for (int k = 0; k < EACH; ++k) {
            if (row + k * 32 < shadow.w)
                result[HEADER + column * shadow.w + row + k * 32] = sums[k];
        }
    }
}

// A shadow's part of one column: where its first pixel is, that one's row, and how many it has.
struct alignas(16) Part {
    const float* pixels;
    int first, count;
};

// The bricks of a layer that a column's rays can touch, side by side.
constexpr int ABREAST = (TILE_A > TILE_B ? TILE_A / TILE_B : TILE_B / TILE_A) + 2;

// A warp takes 32 rows of a column. Its lanes look through the layers of bricks across the driving
// axis side by side, and list the shadows that they find. Then each adds up its own row.
INLINE void add_shadows(const Fused& f) {
    __shared__ Part lists[THREADS / 32][32 * ABREAST];
    const int lane = lane_index();
    unsigned warp = blockIdx.x * (THREADS / 32) + warp_index();
    const int first_row = take_digit(warp, tiles(ROWS, 32)) * 32, column = warp,
              row = first_row + lane;
    if (column >= COLUMNS) return;
    const float u = column - MID_COLUMN;
    const View& view = view_at(f, max(f.view_ahead(), 0));
    const Fan fan(view, u, Ray::through<true>(view, u, first_row - MID_ROW));
    const int planes = fan.axis == 0 ? TILE_A : TILE_B, lines = fan.axis == 0 ? TILE_B : TILE_A;
    const int layers = f.view_ahead() < 0 ? 0 : fan.axis == 0 ? BRICKS_X : BRICKS_Y;
    // The first and the last brick along an axis that have a voxel within one step of a range.
    const auto touched = [](Range range, int side, int bricks) {
        return int2{Floor(clamp(range.low / side, 0.0f, bricks)).index,
                    Floor(clamp((range.high + 1.0f) / side, -1.0f, bricks - 1)).index};
    };

    Part* list = lists[warp_index()];
    float sum = 0.0f;
    for (int layer = lane; layer - lane < layers; layer += 32) {
        Range sideways, heights;
#pragma unroll
        for (int end = 0; end < 2; ++end) {
            const float plane = (layer + end) * planes - end - (fan.axis == 0 ? MID_X : MID_Y);
            const float height = fmaf(plane, fan.db, fan.b) + MID_Z;
            sideways.add(fmaf(plane, fan.da, fan.a) + (fan.axis == 0 ? MID_Y : MID_X));
            heights.add(height);
            heights.add(fmaf(31.0f, fan.spacing_at(plane), height));
        }
        const int2 across = touched(sideways, lines, fan.axis == 0 ? BRICKS_Y : BRICKS_X),
                   along = touched(heights, DEPTH, layer < layers ? BRICKS_Z : 0);
        for (int z = along.x; __any_sync(~0u, z <= along.y); ++z) {
            Part parts[ABREAST];
#pragma unroll
            for (int k = 0; k < ABREAST; ++k) {
                const int other = across.x + k, x = fan.axis == 0 ? layer : other,
                          y = fan.axis == 0 ? other : layer;
                const float* own =
                    f.workspace + ((index_t(y) * BRICKS_X + x) * BRICKS_Z + z) * SHADOW;
                const int4 shadow = other <= across.y && z <= along.y
                                        ? __ldg(reinterpret_cast<const int4*>(own))
                                        : int4{};
                parts[k] = {own + HEADER + (column - shadow.x) * shadow.w, shadow.y,
                            within(column - shadow.x, shadow.z) ? shadow.w : 0};
            }
            int count = 0;
#pragma unroll
            for (const Part& part : parts) {
                const unsigned found = __ballot_sync(~0u, part.count > 0);
                if (part.count > 0) list[count + __popc(found & ((1u << lane) - 1))] = part;
                count += __popc(found);
            }
            __syncwarp();
#pragma unroll 8
            for (int index = 0; index < count; ++index) {
                const Part part = list[index];
                sum += within(row - part.first, part.count)
                           ? __ldg(part.pixels + (row - part.first))
                           : 0.0f;
            }
            __syncwarp();
        }
    }
    if (row < ROWS)
        f.store_ahead(row, column, sum * Ray::through<true>(view, u, row - MID_ROW).length);
}
