// The Fourier backprojection and adjoint: each row's spectrum, those gathered onto the cells of the
// slice's spectrum, and that transformed back along y and along x.

INLINE void along_rows(const Fused& f, int round) {
    const Signal<ROW_SEGMENTS> own(round);
    const Workspace workspace(f);
    const int view = f.view(own.line);
    const Line line(view_at(f, max(view, 0)));
    if (own.lane == 0 && own.segment == 0 && threadIdx.x == 0)
        workspace.strides[own.line] = view < 0 ? float2{__int_as_float(-1), 0.0f} : line.stride;
    if (!own.is_needed || view < 0) return;
    float2* middle = own.at(workspace.samples, index_t(own.line) * SAMPLES + HIGHEST);
    // Near half the period, a bin serves a positive sample and a negative one.
    const auto store = [&](int bin, float2 sum) {
        if (bin <= HIGHEST) middle[bin * (CHUNK / 2)] = sum * line.factor(bin);
        if (PERIOD - bin <= HIGHEST)
            middle[(bin - PERIOD) * (CHUNK / 2)] = sum * line.factor(bin - PERIOD);
    };
    const auto load = [&](int bin) { return own.load(f, element_at<COLUMNS, PERIOD>(bin)); };
    transform<-1, PERIOD, ROW_SEGMENTS>(own.segment, load, Unchanged{}, store);
}

constexpr int WARPS = THREADS / 32, SQUARES_X = CELLS_X / SIDE, SQUARES_Y = CELLS_Y / SIDE;
// The samples that a warp loads at once. A line seldom has more near one square.
constexpr int BATCH = 12;
// From a square's middle to the furthest sample that reaches it, along either axis.
constexpr float REACH = 0.5f * (SIDE - 1 + WIDTH);

typedef Pack<PACK> Sums[SIDE][SIDE];

// Adds some of one line's samples, from `first` on, to the square that starts at `corner`.
INLINE void add_samples(Sums& sums, const float* from, int first, int count, float2 stride,
                        float2 corner, Pack<SIDE>* weights) {
    Pack<PACK> values[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
        if (i < count) values[i] = Pack<PACK>::load(from + i * CHUNK);
    }
    // Two lanes work out a sample's weights: one along x, and one along y.
    const int lane = lane_index();
    const float distance =
        fmaf(first + lane / 2, lane % 2 ? stride.y : stride.x, -(lane % 2 ? corner.y : corner.x));
    Pack<SIDE> own;
#pragma unroll
    for (int cell = 0; cell < SIDE; ++cell) own.at[cell] = window(distance - cell);
    __syncwarp();
    weights[lane] = own;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
        if (i >= count) break;
        const Pack<SIDE> across = weights[2 * i], down = weights[2 * i + 1];
#pragma unroll
        for (int j = 0; j < SIDE * PACK; ++j) {
            const int y = j / PACK, k = j % PACK;
            const float share = down.at[y] * values[i].at[k];
#pragma unroll
            for (int x = 0; x < SIDE; ++x)
                sums[y][x].at[k] = fmaf(across.at[x], share, sums[y][x].at[k]);
        }
    }
}

// Looks through the slots, 32 at a time, for the lines that pass a square.
INLINE void add_lines(Sums& sums, const Workspace& workspace, float2 corner, int part, int parts,
                      Pack<SIDE>* weights) {
    const int lane = lane_index();
    const float2 middle = {corner.x + 0.5f * (SIDE - 1), corner.y + 0.5f * (SIDE - 1)};
    const auto stride_of = [&](int begin) {
        return workspace.strides[min(begin + lane, SLOTS - 1)];
    };
    float2 coming = stride_of(32 * part);
    for (int begin = 32 * part; begin < SLOTS; begin += 32 * parts) {
        const float2 stride = coming;
        coming = stride_of(begin + 32 * parts);
        const bool passes =
            begin + lane < SLOTS && fabsf(middle.x * stride.y - middle.y * stride.x) <
                                        REACH * (fabsf(stride.x) + fabsf(stride.y));
        if (!__any_sync(~0u, passes)) continue;
        float low = -HIGHEST, high = HIGHEST;
        const auto keep_near = [&](float middle, float stride) {
            const float inverse = reciprocal(copysignf(fmaxf(fabsf(stride), 1e-12f), stride));
            low = fmaxf(low, fmaf(middle, inverse, -REACH * fabsf(inverse)));
            high = fminf(high, fmaf(middle, inverse, REACH * fabsf(inverse)));
        };
        keep_near(middle.x, stride.x);
        keep_near(middle.y, stride.y);
        const int own_first = ceilf(low), own_last = floorf(high);
        for (int hits = __ballot_sync(~0u, passes && own_first <= own_last); hits;
             hits &= hits - 1) {
            const int holder = __ffs(hits) - 1, last = __shfl_sync(~0u, own_last, holder);
            const float2 its = {__shfl_sync(~0u, stride.x, holder),
                                __shfl_sync(~0u, stride.y, holder)};
            const float* line = workspace.samples + lane * PACK % CHUNK +
                                (index_t(begin + holder) * SAMPLES + HIGHEST) * CHUNK;
#pragma unroll 1
            for (int first = __shfl_sync(~0u, own_first, holder); first <= last; first += BATCH)
                add_samples(sums, line + first * CHUNK, first, last + 1 - first, its, corner,
                            weights);
        }
    }
}

// A warp makes a square of cells, with the slices across its lanes. Every line passes the squares
// at the center, so there the warps of a block share the lines, and those blocks come first.
INLINE void gather(const Fused& f, int) {
    __shared__ Pack<SIDE> weights[WARPS][32];
    __shared__ Pack<PACK> totals[SIDE * SIDE][32];
    const int lane = lane_index(), warp = warp_index();
    const bool is_core = blockIdx.x < CORE * CORE;
    unsigned block = blockIdx.x - (is_core ? 0 : CORE * CORE);
    int x, y;  // in squares from the center
    if (is_core) {
        x = take_digit(block, CORE) - CORE / 2;
        y = block - CORE / 2;
    } else {
        x = take_digit(block, tiles(SQUARES_X, WARPS / 2)) * (WARPS / 2) + warp / 2 - SQUARES_X / 2;
        y = block * 2 + warp % 2 - SQUARES_Y / 2;
        if (x + SQUARES_X / 2 >= SQUARES_X || y + SQUARES_Y / 2 >= SQUARES_Y ||
            (within(x + CORE / 2, CORE) && within(y + CORE / 2, CORE)))
            return;
    }

    const Workspace workspace(f);
    Sums sums = {};
    // The spectrum repeats, so the ends of the lines come back in from the other side.
#pragma unroll 1
    for (int image = 0; image < 4; ++image) {
        const float2 corner = {float(x * SIDE + (image & 1 ? (x < 0 ? CELLS_X : -CELLS_X) : 0)),
                               float(y * SIDE + (image & 2 ? (y < 0 ? CELLS_Y : -CELLS_Y) : 0))};
        const auto gap = [](float corner, int cells) {
            return fmaxf(fabsf(corner + 0.5f * (SIDE - 1)) - REACH, 0.0f) / cells;
        };
        const float2 gaps = {gap(corner.x, CELLS_X), gap(corner.y, CELLS_Y)};
        if (gaps.x * gaps.x + gaps.y * gaps.y < RADIUS * RADIUS)
            add_lines(sums, workspace, corner, is_core ? warp : 0, is_core ? WARPS : 1,
                      weights[warp]);
    }
#pragma unroll 1
    for (int turn = 0; is_core && turn < WARPS; ++turn) {
#pragma unroll
        for (int j = 0; j < SIDE * SIDE * PACK && turn == warp; ++j) {
            float &sum = sums[j / PACK / SIDE][j / PACK % SIDE].at[j % PACK],
                  &total = totals[j / PACK][lane].at[j % PACK];
            total = sum = turn == 0 ? sum : total + sum;
        }
        __syncthreads();
    }
    if ((is_core && warp < WARPS - 1) || lane * PACK >= CHUNK) return;
    const index_t first =
        index_t(wrapped(y * SIDE, CELLS_Y)) * CELLS_X + wrapped(x * SIDE, CELLS_X);
#pragma unroll
    for (int j = 0; j < SIDE * SIDE; ++j) {
        float* to = workspace.cells + (first + j / SIDE * CELLS_X + j % SIDE) * CHUNK;
        reinterpret_cast<Pack<PACK>*>(to)[lane] = sums[j / SIDE][j % SIDE];
    }
}

INLINE void along_y(const Fused& f, int round) {
    const Signal<Y_SEGMENTS> own(round);
    if (!own.is_needed) return;
    const Workspace workspace(f);
    const auto load = [&](int bin) {
        return *own.at(workspace.cells, index_t(bin) * CELLS_X + own.line);
    };
    const auto store = [&](int bin, float2 sum) {
        const int y = element_at<NY, CELLS_Y>(bin);
        if (y < NY) *own.at(workspace.half, index_t(y) * CELLS_X + own.line) = sum;
    };
    transform<1, CELLS_Y, Y_SEGMENTS>(own.segment, load, Unchanged{}, store);
}

INLINE void along_x(const Fused& f, int round) {
    const Signal<X_SEGMENTS> own(round);
    if (!own.is_needed) return;
    const float2* row = own.at(Workspace(f).half, index_t(own.line) * CELLS_X);
    const float common = correction<NY, CELLS_Y>(own.line);
    const auto finish = [&](int bin, float2 sum) {
        const int x = element_at<NX, CELLS_X>(bin);
        return own.epilogue(f, x, common * correction<NX, CELLS_X>(x) * sum);
    };
    transform<1, CELLS_X, X_SEGMENTS>(
        own.segment, [&](int bin) { return row[bin * (CHUNK / 2)]; }, finish,
        [&](int bin, float2 values) { own.store(f, element_at<NX, CELLS_X>(bin), values); });
}
