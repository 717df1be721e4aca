// Convolution along the last axis, by FFT in shared memory.
//
// A block filters two rows, as the real and imaginary parts of one signal. The forward transform
// leaves the spectrum in bit-reversed order and the inverse takes it so: nothing is reordered.
// A row too long for shared memory is cut into segments; a block then makes one segment of the
// result, from every segment of the row times the spectrum of the taps between the two.
//
// The table holds SIZE twiddles, those of a butterfly of span `half` from index `half` on, and
// then the spectra; see `graph/spectra.rs`.

constexpr int SIZE = 2 * SEGMENT, SEGMENTS = tiles(COLUMNS, SEGMENT), EACH = SIZE / THREADS;

INLINE float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
INLINE float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
INLINE float2 operator*(float2 a, float2 b) {
    return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}

// Skips one place in sixteen, so that strided butterflies fall on different banks.
INLINE int spread(int index) { return index + index / 16; }

// The radix-2 stages with spans STRIDE to STRIDE * POINTS / 2, done in registers.
template <bool INVERSE, int STRIDE, int POINTS>
INLINE void butterflies(float2* signal, const float2* twiddles) {
    for (int group = threadIdx.x; group < SIZE / POINTS; group += THREADS) {
        const int phase = group % STRIDE, base = (group - phase) * POINTS + phase;
        float2 x[POINTS];
#pragma unroll
        for (int k = 0; k < POINTS; ++k) x[k] = signal[spread(base + k * STRIDE)];
#pragma unroll
        for (int stage = 1; stage < POINTS; stage *= 2) {
            const int half = INVERSE ? stage : POINTS / 2 / stage;
#pragma unroll
            for (int k = 0; k < POINTS; ++k) {
                if (k & half) continue;
                const float2 twiddle = twiddles[(half + k % half) * STRIDE + phase], a = x[k];
                const float2 b =
                    INVERSE ? x[k + half] * float2{twiddle.x, -twiddle.y} : x[k + half];
                x[k] = a + b;
                x[k + half] = INVERSE ? a - b : (a - b) * twiddle;
            }
        }
#pragma unroll
        for (int k = 0; k < POINTS; ++k) signal[spread(base + k * STRIDE)] = x[k];
    }
    __syncthreads();
}

template <bool INVERSE, int SPAN = SIZE>
INLINE void transform(float2* signal, const float2* twiddles) {
    if constexpr (SPAN > 1) {
        constexpr int POINTS = SPAN < 8 ? SPAN : 8;
        if (!INVERSE) butterflies<false, SPAN / POINTS, POINTS>(signal, twiddles);
        transform<INVERSE, SPAN / POINTS>(signal, twiddles);
        if (INVERSE) butterflies<true, SPAN / POINTS, POINTS>(signal, twiddles);
    }
}

INLINE void run(const Fused& f) {
    __shared__ float2 signal[SIZE + SIZE / 16];
    const float2* twiddles = reinterpret_cast<const float2*>(f.table);
    unsigned block = blockIdx.x;
    const int row = 2 * take_digit(block, tiles(ROWS, 2)), target = take_digit(block, SEGMENTS),
              plane = block;
    const bool paired = row + 1 < ROWS;

    float2 product[EACH] = {};
    for (int segment = 0; segment < SEGMENTS; ++segment) {
#pragma unroll
        for (int k = 0; k < EACH; ++k) {
            const int i = threadIdx.x + k * THREADS, column = segment * SEGMENT + i;
            float2 pair = {};
            if (k < EACH / 2 && column < COLUMNS) {
                pair = {f.element(plane, row, column, 0.0f, 0.0f),
                        paired ? f.element(plane, row + 1, column, 0.0f, 0.0f) : 0.0f};
            }
            signal[spread(i)] = pair;
        }
        __syncthreads();
        transform<false>(signal, twiddles);
        const float2* spectrum = twiddles + (SEGMENTS + target - segment) * SIZE;
#pragma unroll
        for (int k = 0; k < EACH; ++k) {
            const int i = threadIdx.x + k * THREADS;
            product[k] = product[k] + signal[spread(i)] * spectrum[i];
        }
    }
#pragma unroll
    for (int k = 0; k < EACH; ++k) signal[spread(threadIdx.x + k * THREADS)] = product[k];
    __syncthreads();
    transform<true>(signal, twiddles);
#pragma unroll
    for (int k = 0; k < EACH / 2; ++k) {
        const int i = threadIdx.x + k * THREADS, column = target * SEGMENT + i;
        if (column >= COLUMNS) break;
        f.store(plane, row, column, signal[spread(i)].x);
        if (paired) f.store(plane, row + 1, column, signal[spread(i)].y);
    }
}
