// Helpers for every kernel.
//
// A kernel's source is its constants, this file, a generated `struct Fused` and one template.
// `Fused` holds the kernel's pointers and its fused arithmetic:
//   evaluate(i0, i1, i2, projected, coverage)  the outputs at one index, the reduced ones first
//   store(i0, i1, i2, outputs)                 writes those that are not reduced
//   store_totals(i0, i1, i2, outputs)          writes those that are
//   view(slot)                                 the scan's view in a slot, or -1 for an empty one
//   prefetch(i0, i1, i2)                       starts a projector's epilogue's loads early
// The template defines `run(const Fused&)`, which decides which thread does what.

#define INLINE __device__ __forceinline__

// Shorthands in `Fused` for the projectors and the filter, which have one output.
#define SINGLE_OUTPUT                                                                     \
    INLINE float element(int i0, int i1, int i2, float projected, float coverage) const { \
        return evaluate(i0, i1, i2, projected, coverage).at[0];                           \
    }                                                                                     \
    INLINE void store(int i0, int i1, int i2, float value) const {                        \
        store(i0, i1, i2, Outputs{{value}});                                              \
    }

__host__ __device__ constexpr int tiles(long long extent, int tile) {
    return (extent + tile - 1) / tile;
}

// Takes the fastest digit off a mixed-radix number. Grids are flat, because their y and z
// dimensions end at 65,535.
template <typename Number>
INLINE int take_digit(Number& number, int radix) {
    const int digit = number % radix;
    number /= radix;
    return digit;
}

INLINE int lane_index() { return threadIdx.x % 32; }

// The shuffle tells the compiler that a warp's lanes agree on it.
INLINE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

INLINE bool within(int index, int extent) { return unsigned(index) < unsigned(extent); }

// The nearest index on an axis, and the one a turn away.
INLINE int clamped(int index, int extent) { return min(max(index, 0), extent - 1); }

INLINE int wrapped(int index, int extent) {
    return index < 0 ? index + extent : index >= extent ? index - extent : index;
}

INLINE float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

// Unlike fmaxf and fminf these pass NaN on, so that a clamp cannot hide a run that has gone wrong.
INLINE float greater(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

INLINE float lesser(float a, float b) { return -greater(-a, -b); }

INLINE void into_l2(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// These three take one instruction, for arguments that are not subnormal.
INLINE float fast_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Rounded correctly but for rare ties, without the branch that __frcp_rn has for subnormals.
INLINE float reciprocal(float x) {
    const float estimate = fast_reciprocal(x);
    return fmaf(estimate, fmaf(-x, estimate, 1.0f), estimate);
}

// Rounds down by adding 1.5 * 2^23, as conversions run at an eighth of an addition's rate.
// Exact for magnitudes under 2^22.
struct Floor {
    static constexpr int BIAS = 0x4B400000;
    static constexpr float SHIFT = 12582912.0f;
    int index;
    float value;

    INLINE explicit Floor(float x) : Floor(of_shifted(__fadd_rd(x, SHIFT))) {}

    // For a caller that has added SHIFT in an instruction of its own.
    INLINE static Floor of_shifted(float shifted) {
        return {__float_as_int(shifted) - BIAS, shifted - SHIFT};
    }

   private:
    INLINE Floor(int index, float value) : index(index), value(value) {}
};

// Indexes shared memory by a Floor in one instruction: the bias is taken off the address once,
// and the empty asm keeps the compiler from moving that subtraction back into the loop.
template <typename T>
struct SharedArray {
    unsigned address;

    INLINE explicit SharedArray(const T* zeroth) {
        address = unsigned(__cvta_generic_to_shared(zeroth)) - Floor::BIAS * unsigned(sizeof(T));
        asm volatile("" : "+r"(address));
    }

    INLINE const T* at(Floor floor) const {
        return static_cast<const T*>(
            __cvta_shared_to_generic(address + (floor.index + Floor::BIAS) * unsigned(sizeof(T))));
    }
};

// N neighbouring floats, loaded by one instruction.
template <int N>
struct alignas(4 * N) Pack {
    float at[N];

    INLINE static Pack load(const float* address) {
        return *reinterpret_cast<const Pack*>(address);
    }
};
