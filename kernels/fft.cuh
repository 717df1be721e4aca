// Fourier transforms in shared memory, of any length that has only small factors.
//
// A block transforms PAIRS signals side by side, and a thread keeps to one of them. Each stage does
// transforms of up to 20 points in registers. The first loads from the caller and the last stores
// to it, both in natural order, so a transform of 4,096 points passes through shared memory twice.

INLINE float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
INLINE float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
INLINE float2 operator*(float a, float2 b) { return {a * b.x, a * b.y}; }
INLINE float2 operator*(float2 a, float2 b) {
    return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}

// The point on the unit circle, for up to half a turn either way.
INLINE float2 turned(float turns) {
    return {__cosf(6.2831853072f * turns), __sinf(6.2831853072f * turns)};
}

// The N-th roots of one, for the compiler.
template <int N>
struct Roots {
    float cosine[N] = {}, sine[N] = {};

    __device__ constexpr Roots() {
        for (int k = 0; k < N; ++k) {
            double term = 1, sums[2] = {};
            for (int power = 0; power < 48; ++power) {
                sums[power % 2] += power % 4 < 2 ? term : -term;
                term *= 6.283185307179586 * k / N / (power + 1);
            }
            cosine[k] = sums[0];
            sine[k] = sums[1];
        }
    }
};

// SIGN is that of the exponent. The input's points are STRIDE apart.
template <int SIGN, int N, int STRIDE = 1>
INLINE void small_transform(const float2* in, float2* out) {
    constexpr Roots<N> roots;
    const auto times_i = [](float2 x) { return float2{-SIGN * x.y, SIGN * x.x}; };
    if constexpr (N % 2 == 0) {
        small_transform<SIGN, N / 2, 2 * STRIDE>(in, out);
        small_transform<SIGN, N / 2, 2 * STRIDE>(in + STRIDE, out + N / 2);
#pragma unroll
        for (int k = 0; k < N / 2; ++k) {
            const float2 even = out[k], x = out[k + N / 2];
            const float2 odd = k == 0       ? x
                               : 4 * k == N ? times_i(x)
                                            : x * float2{roots.cosine[k], SIGN * roots.sine[k]};
            out[k] = even + odd;
            out[k + N / 2] = even - odd;
        }
    } else {
#pragma unroll
        for (int k = 0; k <= N / 2; ++k) {
            float2 even = in[0], odd = {};
#pragma unroll
            for (int j = 1; j <= N / 2; ++j) {
                const float2 a = in[j * STRIDE], b = in[(N - j) * STRIDE];
                even = even + roots.cosine[j * k % N] * (a + b);
                odd = odd + roots.sine[j * k % N] * (a - b);
            }
            out[k] = k == 0 ? even : even + times_i(odd);
            if (k > 0) out[N - k] = even - times_i(odd);
        }
    }
}

// That of the stage which takes transforms of this span.
__host__ __device__ constexpr int radix_of(int span) {
    int radix = span <= 20 ? span : 16;
    while (span % radix != 0) --radix;
    return radix;
}

__host__ __device__ constexpr int last_radix(int span) {
    return radix_of(span) == span ? span : last_radix(span / radix_of(span));
}

// After the stages that made the lowest digits of the frequency: where the transform for `prefix`
// starts. The first stage's are an odd number of places apart, which puts them on different banks.
template <int SIZE, int DONE, int REACHED = 1>
INLINE int start_of(unsigned prefix) {
    if constexpr (REACHED == DONE) {
        return 0;
    } else {
        constexpr int RADIX = radix_of(SIZE / REACHED), SPAN = SIZE / REACHED / RADIX;
        return prefix % RADIX * (REACHED == 1 ? SPAN | 1 : SPAN) +
               start_of<SIZE, DONE, REACHED * RADIX>(prefix / RADIX);
    }
}

extern __shared__ float2 signals[];

// The stage that follows those which made DONE values of the frequency's lowest digits.
template <int SIZE, int DONE>
struct Stage {
    static constexpr int SPAN = SIZE / DONE, RADIX = radix_of(SPAN), STRIDE = SPAN / RADIX;
    // Between a group's points in shared memory.
    static constexpr int PITCH = (DONE == 1 ? STRIDE | 1 : STRIDE) * PAIRS;

    // Calls `visit(prefix, phase, points)` for each of this thread's groups of RADIX points.
    template <typename Visit>
    INLINE static void each(Visit visit) {
#pragma unroll 1
        for (unsigned group = threadIdx.x / PAIRS; group < SIZE / RADIX;
             group += blockDim.x / PAIRS) {
            const int prefix = group % DONE, phase = group / DONE;
            const int first = start_of<SIZE, DONE>(prefix) + phase;
            visit(prefix, phase, signals + (first * PAIRS + threadIdx.x % PAIRS));
        }
    }

    // Multiplies point k by `root(k * phase * DONE)`, which is that power of the SIZE-th root.
    template <typename Root>
    INLINE static void twiddle(float2 (&points)[RADIX], int phase, Root root) {
        float2 powers[RADIX];
#pragma unroll
        for (int k = 1; k < RADIX && STRIDE > 1; ++k) {
            powers[k] = k & (k - 1) ? powers[k & (k - 1)] * powers[k & -k] : root(k * DONE * phase);
            points[k] = points[k] * powers[k];
        }
    }
};

// The stages from DONE on. The last calls `finish(prefix, stride, sums, points)` for each group,
// whose sums are for the frequencies `prefix + k * stride`.
template <int SIGN, int SIZE, int DONE = 1, typename Root, typename Load, typename Finish>
INLINE void stages(Root root, Load load, Finish finish) {
    typedef Stage<SIZE, DONE> Own;
    Own::each([&](int prefix, int phase, float2* points) {
        float2 in[Own::RADIX], out[Own::RADIX];
#pragma unroll
        for (int k = 0; k < Own::RADIX; ++k)
            in[k] = DONE == 1 ? load(phase, k * Own::STRIDE) : points[k * Own::PITCH];
        small_transform<SIGN, Own::RADIX>(in, out);
        Own::twiddle(out, phase, root);
        if constexpr (Own::STRIDE == 1) {
            finish(prefix, DONE, out, points);
        } else {
#pragma unroll
            for (int k = 0; k < Own::RADIX; ++k) points[k * Own::PITCH] = out[k];
        }
    });
    if constexpr (Own::STRIDE > 1) {
        __syncthreads();
        stages<SIGN, SIZE, DONE * Own::RADIX>(root, load, finish);
    }
}

// Calls `store(k, finish(k, sum))`, with the sums over n of `load(n) * exp(SIGN 2 pi i k n /
// LENGTH)`. A signal that is too long for shared memory takes a block for each of SEGMENTS. Each
// reads all of it, and makes every SEGMENTS-th frequency from `segment` on.
template <int SIGN, int LENGTH, int SEGMENTS, typename Load, typename Finish, typename Store>
INLINE void transform(int segment, Load load, Finish finish, Store store) {
    constexpr int SIZE = LENGTH / SEGMENTS;
    const auto folded = [&](int phase, int further) {
        const int first = phase + further;
        if (SEGMENTS == 1) return load(first);
        float2 sum = {};
#pragma unroll 2
        for (int n = first; n < LENGTH; n += SIZE) {
            const float turns = int(1ll * n * segment % LENGTH) * (float(SIGN) / LENGTH);
            sum = sum + load(n) * turned(turns - rintf(turns));
        }
        return sum;
    };
    const auto root = [](int power) { return turned(power * (float(SIGN) / SIZE)); };
    stages<SIGN, SIZE>(root, folded, [&](int prefix, int stride, float2* sums, float2*) {
        constexpr int COUNT = last_radix(SIZE);
        // All loads come before any store, so that they are in flight together.
#pragma unroll
        for (int i = 0; i < 2 * COUNT; ++i) {
            const int k = i % COUNT, frequency = (prefix + k * stride) * SEGMENTS + segment;
            if (i == k)
                sums[k] = finish(frequency, sums[k]);
            else
                store(frequency, sums[k]);
        }
    });
}
