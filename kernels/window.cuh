// Bilinear interpolation in two stages, for a warp whose samples all lie between the same two
// lines of the source. The warp blends the lines once, with aligned 16-byte loads, into a window
// in shared memory; each lane then interpolates along the window.
//
// The window holds its even cells and then its odd ones. A sample takes one of each, so 32 lanes
// read from different banks even if they are more than a cell apart.

constexpr int WARPS = THREADS / 32, PASSES = tiles(WINDOW, 128);

// Where two lines start in the source, and their weights.
struct alignas(16) LinePair {
    index_t low, high;
    float low_weight, high_weight;
};

// One lane's share of the window [first, last] on lines of LENGTH, beyond which lie zeros.
// `first` is a multiple of 4.
template <int LENGTH>
struct Share {
    const float* source;
    int position;
    bool wanted[PASSES], inside[PASSES];
    float4 low[PASSES], high[PASSES];
    float low_weight, high_weight;

    INLINE void place(const float* array, int first, int last) {
        position = first + 4 * lane_index();
        source = array + position;
        asm volatile("" : "+l"(source));  // or each fetch adds the position again, in 64 bits
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) {
            wanted[pass] = position + 128 * pass <= last;
            inside[pass] = wanted[pass] && within(position + 128 * pass, LENGTH);
        }
    }

    INLINE void fetch(const LinePair lines) {
        low_weight = lines.low_weight;
        high_weight = lines.high_weight;
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) {
            low[pass] = inside[pass]
                            ? __ldg(reinterpret_cast<const float4*>(source + lines.low) + 32 * pass)
                            : float4{};
            high[pass] =
                inside[pass]
                    ? __ldg(reinterpret_cast<const float4*>(source + lines.high) + 32 * pass)
                    : float4{};
        }
    }

    INLINE void blend(float* window) const {
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) {
            const auto mix = [&](float a, float b, int k) {
                const bool padding =
                    LENGTH % 4 != 0 && k >= LENGTH % 4 && position + 128 * pass + k >= LENGTH;
                return padding ? 0.0f : fmaf(high_weight, b, low_weight * a);
            };
            const float4 a = low[pass], b = high[pass];
            if (!wanted[pass]) continue;
            float2* even = reinterpret_cast<float2*>(window) + lane_index() + 32 * pass;
            even[0] = {mix(a.x, b.x, 0), mix(a.z, b.z, 2)};
            even[WINDOW / 4] = {mix(a.y, b.y, 1), mix(a.w, b.w, 3)};
        }
    }
};

// `pairs` starts where the source's cell 0 would be.
INLINE float resample(const SharedArray<float>& pairs, float position) {
    const Floor below = Floor::of_shifted(__fmaf_rd(position, 0.5f, Floor::SHIFT)),
                nearest = Floor::of_shifted(__fmaf_rn(position, 0.5f, Floor::SHIFT));
    const float even = *pairs.at(nearest), odd = pairs.at(below)[WINDOW / 2];
    return fmaf(fabsf(fmaf(-2.0f, nearest.value, position)), odd - even, even);
}
