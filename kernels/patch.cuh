// What the patch kernels share. A block makes a bundle of TILE_A x TILE_B neighbouring lines of its
// result, a thread DEPTH successive elements of one line. For each view or plane in turn the block
// copies the patch of the source that the bundle reads into shared memory.
//
// A warp takes 8 x 4 lines, so its lanes read few cells, and those lie on different banks.

constexpr int SOURCE_LENGTH = FORWARD ? NZ : ROWS, RESULT_LENGTH = FORWARD ? ROWS : NZ;
constexpr int COUNT_A = FORWARD ? COLUMNS : NX, COUNT_B = FORWARD ? SLOTS : NY;
// A splatting bundle's first line is the last of the one before, and only helps to make its second.
constexpr int OVERLAP = FORWARD && !FOLLOWS_RAYS;
constexpr int PATCH = PATCH_LINES * PATCH_PITCH;

// Older GPUs copy through registers, a few pairs at a time.
constexpr bool ASYNCHRONOUS = __CUDA_ARCH__ >= 800;

extern __shared__ __align__(16) float patches[];

struct Bundle {
    int first_a, first_b, first;  // the block's corner
    int a, b;                     // this thread's line, or the nearest that exists

    // Neighbouring blocks make neighbouring lines, or else follow each other along their lines.
    INLINE explicit Bundle(bool follows_lines = false, unsigned block = blockIdx.x) {
        const int inner = follows_lines ? take_digit(block, tiles(RESULT_LENGTH, DEPTH)) : 0;
        first_a =
            take_digit(block, tiles(COUNT_A, TILE_A - OVERLAP)) * (TILE_A - OVERLAP) - OVERLAP;
        first_b = take_digit(block, tiles(COUNT_B, TILE_B)) * TILE_B;
        first = (inner + block) * DEPTH;
        a = min(a_of(lane_index()), COUNT_A - 1);
        b = min(b_of(lane_index()), COUNT_B - 1);
    }

    INLINE int a_of(int lane) const {
        return first_a + threadIdx.x / 32 % (TILE_A / 8) * 8 + lane % 8;
    }
    INLINE int b_of(int lane) const {
        return first_b + threadIdx.x / 32 / (TILE_A / 8) * 4 + lane / 8;
    }
    INLINE int last_a() const { return min(first_a + TILE_A, COUNT_A) - 1; }
    INLINE int last_b() const { return min(first_b + TILE_B, COUNT_B) - 1; }

    // Runs the epilogue. The lanes first trade elements through the patches' memory, so that eight
    // of them cover a sector of the result.
    // `coverage` has one number for each of a line's elements, or one for all.
    template <int COUNT>
    INLINE void finish(const Fused& f, float (&sum)[DEPTH], float (&coverage)[COUNT]) const {
        const int lane = lane_index();
        float* own = patches + threadIdx.x / 32 * 32 * 9;
        const auto trade = [&](float* values) {
            __syncwarp();
#pragma unroll
            for (int k = 0; k < 8; ++k) own[lane * 9 + k] = values[k];
            __syncwarp();
#pragma unroll
            for (int k = 0; k < 8; ++k) values[k] = own[(4 * k + lane / 8) * 9 + lane % 8];
        };
        __syncthreads();
#pragma unroll
        for (int k = 0; k < DEPTH; k += 8) {
            trade(sum + k);
            if (COVERAGE && COUNT > 1) trade(coverage + k % COUNT);
        }
        float even[8];
#pragma unroll
        for (int k = 0; k < 8; ++k)
            even[k] =
                COVERAGE && COUNT == 1 ? __shfl_sync(~0u, coverage[0], 4 * k + lane / 8) : 0.0f;
        // All loads come before any store, so that they are in flight together.
#pragma unroll
        for (int i = 0; i < 2 * DEPTH; ++i) {
            const int k = i % DEPTH, holder = k % 8 * 4 + lane / 8;
            const int a = a_of(holder), b = b_of(holder), along = first + k / 8 * 8 + lane % 8;
            if ((COUNT_A % TILE_A && a >= COUNT_A) || (COUNT_B % TILE_B && b >= COUNT_B) ||
                (RESULT_LENGTH % DEPTH && along >= RESULT_LENGTH))
                continue;
            if (OVERLAP && (a == first_a || a >= COUNT_A)) continue;
            const int i0 = FORWARD ? b : along, i1 = FORWARD ? along : b;
            if (i < DEPTH)
                sum[k] =
                    f.element(i0, i1, a, sum[k], COUNT > 1 ? coverage[k % COUNT] : even[k % 8]);
            else
                f.store(i0, i1, a, sum[k]);
        }
    }
};

// The least and the greatest of some positions.
struct Range {
    float low = 3e38f, high = -3e38f;

    INLINE void add(float position) {
        low = fminf(low, position);
        high = fmaxf(high, position);
    }
};

// The part of the source in a patch: `lines` from `line` on, and of each `count` cells from `first`
// on, which is even. It has no lines if it misses the source.
struct alignas(16) Bounds {
    int line, lines, first, count;

    INLINE static Bounds around(Range across, int extent, Range along) {
        const int line = floorf(across.low - LINES_BELOW),
                  last_line = floorf(across.high + LINES_ABOVE);
        const int first = floorf(along.low - CELLS_BELOW), last = floorf(along.high + CELLS_ABOVE);
        if (last_line < 0 || line >= extent || last < 0 || first >= SOURCE_LENGTH) return {};
        return {line, min(last_line - line + 1, PATCH_LINES), first & ~1, last - (first & ~1) + 1};
    }
};

// One thread's share of a patch on `extent` lines: a pair of cells in every STEP-th line.
struct Pairs {
    static constexpr int PER_LINE = PATCH_PITCH / 2, STEP = THREADS / PER_LINE,
                         GROUP = ASYNCHRONOUS ? 2 : 4;
    int place, line, cell;  // of the first
    int left;               // the patch's lines from there on
    int limit;              // the lines that have these cells

    INLINE Pairs(const Bounds& bounds, int extent) {
        const int own = threadIdx.x % PER_LINE * 2, index = threadIdx.x / PER_LINE;
        place = 2 * threadIdx.x;
        line = bounds.line + index;
        cell = bounds.first + own;
        left = own < bounds.count && index < STEP ? bounds.lines - index : 0;
        limit = within(cell, SOURCE_LENGTH) ? extent : 0;
    }

    // Starts to copy them, with zeros for what lies outside the source.
    INLINE void fetch(float* patch, const float* source, index_t start, index_t stride) const {
        const float* from = source + (start + line * stride + cell);
        const bool is_whole = SOURCE_LENGTH % 2 == 0 || cell + 1 < SOURCE_LENGTH;
        unsigned to = __cvta_generic_to_shared(patch + place);
        asm volatile("" : "+r"(to), "+l"(from));  // or each copy works both out again
#pragma unroll
        for (int first = 0; first < PATCH_LINES; first += GROUP * STEP) {
            if (!__any_sync(~0u, first < left)) break;
            float2 held[GROUP];
#pragma unroll
            for (int i = 0; i < (ASYNCHRONOUS ? 1 : 2) * GROUP; ++i) {
                const int ahead = first + i % GROUP * STEP;
                if (ahead >= PATCH_LINES || ahead >= left) continue;
                const float* pair = from + ahead * (long long)stride;
                const unsigned place = to + 4 * ahead * PATCH_PITCH;
                const bool inside = within(line + ahead, limit);
                if (ASYNCHRONOUS)
                    copy(place, pair, inside, is_whole);
                else if (i < GROUP)
                    held[i] = inside ? __ldg(reinterpret_cast<const float2*>(pair)) : float2{};
                else
                    *static_cast<float2*>(__cvta_shared_to_generic(place)) = {
                        held[i - GROUP].x, is_whole ? held[i - GROUP].y : 0.0f};
            }
        }
    }

    INLINE static void copy(unsigned to, const float* from, bool inside, bool is_whole) {
#if __CUDA_ARCH__ >= 800
        // The form with a size takes many more instructions.
        if (SOURCE_LENGTH % 2 == 0)
            asm volatile(
                "{.reg .pred p; setp.eq.b32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 8, "
                "p;}" ::"r"(to),
                "l"(from), "r"(int(inside))
                : "memory");
        else
            asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from),
                         "r"(!inside    ? 0
                             : is_whole ? 8
                                        : 4)
                         : "memory");
#endif
    }
};

// Waits for this thread's own.
INLINE void await_fetches() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Calls `use(index, patch)` for each of `count` patches, while `fetch(index, patch)` gets the next.
// In between, `prepare(index, patch)` may change what its own thread fetched.
template <typename Fetch, typename Prepare, typename Use>
INLINE void pipeline(int count, Fetch fetch, Prepare prepare, Use use) {
    fetch(0, patches);
#pragma unroll 1
    for (int index = 0; index < count; ++index) {
        await_fetches();
        prepare(index, patches + (index & 1) * PATCH);
        __syncthreads();
        if (index + 1 < count) fetch(index + 1, patches + (~index & 1) * PATCH);
        use(index, patches + (index & 1) * PATCH);
    }
    __syncthreads();
}

template <typename Fetch, typename Use>
INLINE void pipeline(int count, Fetch fetch, Use use) {
    pipeline(count, fetch, [](int, float*) {}, use);
}
