// The weights of helical FBP; `geometry/handover.rs` explains them, and is their twin on the CPU.
// A WEIGHTED backprojection takes a view's weights. The other takes their change across the view's
// angles, over the voxels' depth.

constexpr int PLACES = WEIGHTED ? 1 : 2;

// The helix at one angle, in half turns.
struct alignas(16) Place {
    float angle, z, sine, cosine;

    INLINE static Place of(const View& view, int index) {
        const float2 angles = view.angles();
        const float by = (WEIGHTED ? 0.0f : index - 0.5f) * (angles.y - angles.x);
        Place place = {WEIGHTED ? 0.5f * (angles.x + angles.y)
                       : index  ? angles.y
                                : angles.x,
                       fmaf(RISE, by, view.helix_z())};
        sincospif(place.angle, &place.sine, &place.cosine);
        return place;
    }
};

// One view's weights for a line of voxels along z: `base`, plus each ramp's `gain` times its
// `start + slope * z` held between 0 and 1.
struct Weights {
    struct Ramp {
        float start, slope, gain;
    };

    float base = 0.0f;
    Ramp ramps[2 * PLACES];
    // They are zero below and above these.
    float lowest = 3e38f, highest = -3e38f;

    INLINE Weights(const View& view, float x, float y) {
        Place places[PLACES];
#pragma unroll
        for (int index = 0; index < PLACES; ++index) places[index] = Place::of(view, index);
        *this = Weights(places, x, y);
    }

    INLINE Weights(const Place* places, float x, float y) {
        x = fmaf(SCALE_X, x, OFFSET_X);
        y = fmaf(SCALE_Y, y, OFFSET_Y);
        Source own[PLACES], lower[PLACES], upper[PLACES];
#pragma unroll
        for (int index = 0; index < PLACES; ++index) {
            const Place place = places[index];
            const float inward = 1.0f - x * place.cosine - y * place.sine,
                        ahead = y * place.cosine - x * place.sine;
            const float squared = fmaf(inward, inward, ahead * ahead),
                        fan = 2.0f / PI * atanf(ahead * fast_reciprocal(inward));
            const float depth = CURVED ? fast_sqrt(squared) : inward;
            const float opposite =
                fmaxf(depth * fmaf(2.0f * inward, fast_reciprocal(squared), -1.0f), 1e-3f);
            const auto other = [&](float by) {
                return Source{place.angle + by, fmaf(RISE, by, place.z), opposite};
            };
            own[index] = {place.angle, place.z, depth};
            lower[index] = other(-1.0f - fan);
            upper[index] = other(1.0f - fan);
        }
        const float size =
            WEIGHTED ? 1.0f : 2.0f * fast_reciprocal(own[0].depth + own[PLACES - 1].depth);
#pragma unroll
        for (int index = 0; index < PLACES; ++index) {
            const float factor = index + 1 < PLACES ? -size : size;
            ramps[2 * index] = handed_over(lower[index], own[index], factor);
            ramps[2 * index + 1] = handed_over(own[index], upper[index], -factor);
        }
    }

    INLINE float at(float z) const {
        float sum = base;
#pragma unroll
        for (const Ramp& ramp : ramps)
            sum = fmaf(ramp.gain, __saturatef(fmaf(ramp.slope, z, ramp.start)), sum);
        return sum;
    }

   private:
    struct Source {
        float angle, z, depth;
    };

    INLINE Ramp handed_over(Source lower, Source upper, float factor) {
        const auto edge = [](Source own, float row) { return fmaf(own.depth, row, own.z); };
        const float top = edge(lower, HIGHEST_ROW), bottom = edge(upper, LOWEST_ROW);
        const float low = fmaxf(bottom, edge(lower, LOWEST_ROW)),
                    high = fminf(top, edge(upper, HIGHEST_ROW));
        const float share = lower.depth * fast_reciprocal(lower.depth + upper.depth),
                    even = fmaf(bottom - top, share, top);
        const float half = clamp(fminf(high - even, even - low), SHORTEST_RAMP, WIDEST_RAMP),
                    slope = 0.5f * fast_reciprocal(half);
        const float middle =
            clamp(fmaf(upper.z - lower.z, share, lower.z), low + half, high - half);
        const float begun = __saturatef((lower.angle - FIRST_ANGLE) * (1.0f / TAPER)),
                    left = __saturatef((LAST_ANGLE - upper.angle) * (1.0f / TAPER));
        base = fmaf(factor, 1.0f - begun, base);
        lowest = begun < 1.0f ? -3e38f : fminf(lowest, middle - half);
        highest = left < 1.0f ? 3e38f : fmaxf(highest, middle + half);
        return {fmaf(-middle, slope, 0.5f), slope, factor * (begun + left - 1.0f)};
    }
};
