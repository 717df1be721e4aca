// Convolution along the last axis, by FFT in shared memory.
//
// A block filters PAIRS pairs of rows, each as the real and imaginary parts of one signal. The
// inverse transform undoes the forward one's stages where they left their points, so nothing is
// reordered. A row too long for shared memory is cut into segments; a block then makes one segment
// of the result, from every segment of the row and the spectrum of the taps between the two.
//
// The table holds the SIZE-th roots of one, and then the spectra; see `graph/spectra.rs`. The ramp
// cancels nearly all of a row, so the hardware's sines would be too coarse.

constexpr int SIZE = 2 * SEGMENT, SEGMENTS = tiles(COLUMNS, SEGMENT);
// A thread has one group of the first stage. Half its points lie in the segment.
typedef Stage<SIZE, 1> First;
typedef float2 Sums[First::RADIX / 2];

// The inverse of the stages from DONE on, but for the last.
template <int DONE = 1, typename Root>
INLINE void undo(Root root, Sums& sums) {
    typedef Stage<SIZE, DONE> Own;
    if constexpr (Own::STRIDE > 1) {
        undo<DONE * Own::RADIX>(root, sums);
        __syncthreads();
        Own::each([&](int, int phase, float2* points) {
            float2 in[Own::RADIX], out[Own::RADIX];
#pragma unroll
            for (int k = 0; k < Own::RADIX; ++k) in[k] = points[k * Own::PITCH];
            Own::twiddle(in, phase, root);
            small_transform<1, Own::RADIX>(in, out);
#pragma unroll
            for (int k = 0; k < Own::RADIX; ++k) {
                if (DONE > 1) points[k * Own::PITCH] = out[k];
                if (DONE == 1 && k < Own::RADIX / 2)
                    sums[k] = SEGMENTS > 1 ? sums[k] + out[k] : out[k];
            }
        });
    }
}

INLINE void run(const Fused& f) {
    const float2* roots = reinterpret_cast<const float2*>(f.table);
    unsigned block = blockIdx.x;
    const int row = 2 * (take_digit(block, tiles(ROWS, 2 * PAIRS)) * PAIRS + threadIdx.x % PAIRS);
    const int target = take_digit(block, SEGMENTS), plane = block;
    const auto exists = [&](int which, int column) {
        return (ROWS % (2 * PAIRS) == 0 || row + which < ROWS) &&
               (COLUMNS % SEGMENT == 0 || column < COLUMNS);
    };

    Sums sums = {};
#pragma unroll 1
    for (int segment = 0; segment < SEGMENTS; ++segment) {
        const auto load = [&](int phase, int further) {
            const int column = segment * SEGMENT + phase + further;
            const auto one = [&](int which) {
                return further < SEGMENT && exists(which, column)
                           ? f.element(plane, row + which, column, 0.0f, 0.0f)
                           : 0.0f;
            };
            return float2{one(0), one(1)};
        };
        const float2* spectrum = roots + (SEGMENTS + target - segment) * SIZE;
        const auto multiply = [&](int prefix, int stride, float2* bins, float2* points) {
            constexpr int COUNT = last_radix(SIZE);
            float2 out[COUNT];
#pragma unroll
            for (int k = 0; k < COUNT; ++k) bins[k] = bins[k] * spectrum[prefix + k * stride];
            small_transform<1, COUNT>(bins, out);
#pragma unroll
            for (int k = 0; k < COUNT; ++k) points[k * PAIRS] = out[k];
        };
        stages<-1, SIZE>([&](int power) { return roots[power]; }, load, multiply);
        undo([&](int power) { return float2{roots[power].x, -roots[power].y}; }, sums);
    }
    if (threadIdx.x / PAIRS >= First::STRIDE) return;
#pragma unroll
    for (int k = 0; k < First::RADIX / 2; ++k) {
        const int column = target * SEGMENT + threadIdx.x / PAIRS + k * First::STRIDE;
        if (exists(0, column)) f.store(plane, row, column, sums[k].x);
        if (exists(1, column)) f.store(plane, row + 1, column, sums[k].y);
    }
}
