// The Fourier projector's model, and its workspace; `geometry/fourier.rs` is its twin.
//
// Each round of launches takes CHUNK slices. In the workspace those lie side by side, so that the
// threads of a warp share their weights. Two slices are the real and imaginary parts of one signal.

constexpr int SAMPLES = 2 * HIGHEST + 1;

// A line of the workspace has a cell or a sample at each index.
struct Workspace {
    float *cells, *samples;
    float* half;      // the slices, transformed along x alone
    float2* strides;  // each slot's, and NaN for an empty one

    INLINE explicit Workspace(const Fused& f) {
        constexpr long long VIEWS = 1ll * SLOTS * SAMPLES, HALF = 1ll * NY * CELLS_X;
        cells = f.workspace;
        half = samples = cells + 1ll * CELLS_Y * CELLS_X * CHUNK;
        strides = reinterpret_cast<float2*>(samples + (VIEWS > HALF ? VIEWS : HALF) * CHUNK);
    }
};

// A cell's weight at a distance from a sample.
INLINE float window(float distance) {
    constexpr float SCALE = 4.0f / (WIDTH * WIDTH);
    const float circle = fast_sqrt(__saturatef(fmaf(-SCALE * distance, distance, 1.0f)));
    return fast_exp2(fmaf(SHAPE, circle, -SHAPE)) - WINDOW_END;
}

// The factor that undoes the window, for one of COUNT voxels along an axis.
template <int COUNT, int CELLS>
INLINE float correction(int index) {
    const float place = (index - COUNT / 2) * (1.0f / CELLS), p = place * place;
    const float high = fmaf(fmaf(CORRECTION_4, p, CORRECTION_3), p, CORRECTION_2);
    return fast_exp2(fmaf(fmaf(high, p, CORRECTION_1), p, CORRECTION_0));
}

// The element at a transform's bin, if the middle of COUNT is at the first. It may be COUNT or
// more.
template <int COUNT, int LENGTH>
INLINE int element_at(int bin) {
    return bin + COUNT / 2 - (bin + COUNT / 2 >= LENGTH ? LENGTH : 0);
}

// Where a view's samples lie, and their factors.
struct Line {
    float2 stride;  // from one sample to the next, in cells
    float turns, angle, fade, gain;

    INLINE explicit Line(const View& view) {
        const float4 u = view.u;
        const float larger = fmaxf(fabsf(u.x), fabsf(u.y));
        const float offset =
            dot(u, NX / 2 - MID_X, NY / 2 - MID_Y, 0.0f) + (MID_COLUMN - COLUMNS / 2);
        stride = {__fmul_rn(u.x, float(1.0 * CELLS_X / PERIOD)),
                  __fmul_rn(u.y, float(1.0 * CELLS_Y / PERIOD))};
        turns = offset * (1.0f / PERIOD);
        angle = (FOLLOWS_RAYS ? larger : 1.0f) * (3.14159265f / PERIOD);
        fade = fmaxf(larger, 1.0f) * (1.0f / PERIOD / (FADE_END - FADE_START));
        gain = (FOLLOWS_RAYS ? hypotf(u.y * VOXEL_X, u.x * VOXEL_Y) : 1.0f) * (1.0f / PERIOD);
    }

    // The backprojection's. The forward projection's is its conjugate.
    INLINE float2 factor(float sample) const {
        // The hardware's sine is too coarse to be divided by a small angle.
        const float x = sample * angle, s = x * x;
        const float high = fmaf(fmaf(s, 2.556235e-6f, -1.978551e-4f), s, 8.332719e-3f);
        const float sinc = fmaf(fmaf(high, s, -0.16666646f), s, 1.0f);
        const float left =
            __saturatef(fmaf(-fabsf(sample), fade, FADE_END / (FADE_END - FADE_START)));
        const float2 phase = turned(fmaf(sample, turns, -rintf(sample * turns)));
        const float size =
            left > 0.0f ? gain * (sinc * left) * (sinc * left) * fmaf(-2.0f, left, 3.0f) : 0.0f;
        return {size * phase.x, (FORWARD ? -size : size) * phase.y};
    }
};

// A block's line of a transform, and a thread's two slices of it.
template <int SEGMENTS>
struct Signal {
    int segment, line;
    int lane, slice;  // the first of the two, in the chunk and among all
    bool is_needed;

    INLINE explicit Signal(int round) {
        unsigned block = blockIdx.x;
        const int first = take_digit(block, CHUNK / 2 / PAIRS) * 2 * PAIRS;
        segment = take_digit(block, SEGMENTS);
        line = block;
        lane = first + threadIdx.x % PAIRS * 2;
        slice = round * CHUNK + lane;
        is_needed = round * CHUNK + first < NZ;
    }

    // In a part of the workspace.
    INLINE float2* at(float* part, index_t index) const {
        return reinterpret_cast<float2*>(part + (index * CHUNK + lane));
    }

    INLINE bool has(int which) const { return NZ % CHUNK == 0 || slice + which < NZ; }

    // From the row-major source.
    INLINE float2 load(const Fused& f, int index) const {
        constexpr int COUNT = FORWARD ? NX : COLUMNS;
        constexpr index_t NEXT = FORWARD ? index_t(NY) * NX : COLUMNS;
        const float* from =
            f.source + (slice * NEXT + index_t(line) * (FORWARD ? 1 : ROWS) * COUNT);
        return {index < COUNT && has(0) ? from[index] : 0.0f,
                index < COUNT && has(1) ? from[NEXT + index] : 0.0f};
    }

    INLINE float2 epilogue(const Fused& f, int index, float2 sums) const {
        const auto one = [&](int which, float sum) {
            if (index >= (FORWARD ? COLUMNS : NX) || !has(which)) return 0.0f;
            return f.element(FORWARD ? line : slice + which, FORWARD ? slice + which : line, index,
                             sum, 0.0f);
        };
        return {one(0, sums.x), one(1, sums.y)};
    }

    INLINE void store(const Fused& f, int index, float2 values) const {
#pragma unroll
        for (int which = 0; which < 2; ++which) {
            if (index >= (FORWARD ? COLUMNS : NX) || !has(which)) continue;
            f.store(FORWARD ? line : slice + which, FORWARD ? slice + which : line, index,
                    which == 0 ? values.x : values.y);
        }
    }
};

struct Unchanged {
    INLINE float2 operator()(int, float2 sum) const { return sum; }
};
