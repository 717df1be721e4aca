// The Fourier forward projection: the slice's spectrum along x and along y, that sampled on each
// view's line, and each line transformed back.

INLINE void along_x(const Fused& f, int round) {
    const Signal<X_SEGMENTS> own(round);
    if (!own.is_needed) return;
    float2* row = own.at(Workspace(f).half, index_t(own.line) * CELLS_X);
    const float common = correction<NY, CELLS_Y>(own.line);
    const auto load = [&](int bin) {
        const int x = element_at<NX, CELLS_X>(bin);
        return common * correction<NX, CELLS_X>(min(x, NX - 1)) * own.load(f, x);
    };
    transform<-1, CELLS_X, X_SEGMENTS>(own.segment, load, Unchanged{},
                                       [&](int bin, float2 sum) { row[bin * (CHUNK / 2)] = sum; });
}

INLINE void along_y(const Fused& f, int round) {
    const Signal<Y_SEGMENTS> own(round);
    if (!own.is_needed) return;
    const Workspace workspace(f);
    const auto load = [&](int bin) {
        const int y = element_at<NY, CELLS_Y>(bin);
        return y < NY ? *own.at(workspace.half, index_t(y) * CELLS_X + own.line) : float2{};
    };
    const auto store = [&](int bin, float2 sum) {
        *own.at(workspace.cells, index_t(bin) * CELLS_X + own.line) = sum;
    };
    transform<-1, CELLS_Y, Y_SEGMENTS>(own.segment, load, Unchanged{}, store);
}

// The cells around a sample along one axis.
template <int CELLS>
struct Around {
    int cells[WIDTH];
    float weights[WIDTH];

    INLINE Around(float sample, float stride) {
        // A sample that is further out than this has no response.
        const float position = clamp(sample * stride, -FADE_END * CELLS - 1, FADE_END * CELLS + 1);
        const Floor first(position + (1 - WIDTH / 2));
        const float distance = fmaf(sample, stride, -first.value);
#pragma unroll
        for (int k = 0; k < WIDTH; ++k) {
            cells[k] = first.index + k + (first.index + k < 0 ? CELLS : 0);
            weights[k] = window(distance - k);
        }
    }
};

// LANES threads make a sample, each in PACKS packs of slices. A block takes ACROSS samples of each
// of some neighbouring views, RUN times, so that it finds most of its cells in L1.
INLINE void sample(const Fused& f, int round) {
    constexpr int TILE_SLOTS = THREADS / LANES / ACROSS, TILE_SLICES = LANES * PACK * PACKS;
    unsigned block = blockIdx.x, thread = threadIdx.x;
    const int lane =
        take_digit(block, CHUNK / TILE_SLICES) * TILE_SLICES + take_digit(thread, LANES) * PACK;
    const int first =
        take_digit(block, tiles(SAMPLES, ACROSS * RUN)) * ACROSS * RUN + take_digit(thread, ACROSS);
    const int slot = block * TILE_SLOTS + thread;
    if (slot >= SLOTS || f.view(slot) < 0 || round * CHUNK + lane / 8 * 8 >= NZ) return;
    const Workspace workspace(f);
    const float2 stride = Line(view_at(f, f.view(slot))).stride;
#pragma unroll 1
    for (int index = first; index < min(first + ACROSS * RUN, SAMPLES); index += ACROSS) {
        const Around<CELLS_X> across(index - HIGHEST, stride.x);
        const Around<CELLS_Y> down(index - HIGHEST, stride.y);
        Pack<PACK> sums[PACKS] = {};
#pragma unroll
        for (int y = 0; y < WIDTH; ++y) {
            const float* row = workspace.cells + (index_t(down.cells[y]) * CELLS_X * CHUNK + lane);
#pragma unroll
            for (int j = 0; j < WIDTH * PACKS; ++j) {
                const int x = j / PACKS, pack = j % PACKS;
                const auto cell =
                    Pack<PACK>::load(row + across.cells[x] * CHUNK + pack * LANES * PACK);
                const float weight = down.weights[y] * across.weights[x];
#pragma unroll
                for (int k = 0; k < PACK; ++k)
                    sums[pack].at[k] = fmaf(weight, cell.at[k], sums[pack].at[k]);
            }
        }
        float* to = workspace.samples + ((index_t(slot) * SAMPLES + index) * CHUNK + lane);
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack)
            reinterpret_cast<Pack<PACK>*>(to)[pack * LANES] = sums[pack];
    }
}

INLINE void along_rows(const Fused& f, int round) {
    const Signal<ROW_SEGMENTS> own(round);
    if (!own.is_needed) return;
    const int view = f.view(own.line);
    const Line line(view_at(f, max(view, 0)));
    const float2* middle = own.at(Workspace(f).samples, index_t(own.line) * SAMPLES + HIGHEST);
    // Near half the period, a positive sample and a negative one share a bin.
    const auto load = [&](int bin) {
        const auto term = [&](int sample, bool exists) {
            return (exists && view >= 0 ? middle[sample * (CHUNK / 2)] : float2{}) *
                   line.factor(sample);
        };
        const bool is_low = 2 * bin < PERIOD;
        const int near = is_low ? bin : bin - PERIOD, far = is_low ? bin - PERIOD : bin;
        const float2 sum = term(near, abs(near) <= HIGHEST);
        return abs(far) <= HIGHEST ? sum + term(far, true) : sum;
    };
    const auto column = [](int bin) { return element_at<COLUMNS, PERIOD>(bin); };
    transform<1, PERIOD, ROW_SEGMENTS>(
        own.segment, load, [&](int bin, float2 sum) { return own.epilogue(f, column(bin), sum); },
        [&](int bin, float2 values) { own.store(f, column(bin), values); });
}
