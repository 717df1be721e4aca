// What stands in for `handover.cuh` outside helical FBP.

struct Weights {
    INLINE Weights(const View&, float, float) {}

    INLINE float at(float) const { return 1.0f; }
};
