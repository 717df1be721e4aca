// Where a voxel lands in the patch of a detector that is not upright.

struct Spot {
    float column, row, scale;

    // The voxel is `k` steps above `p`.
    INLINE Spot(const Landing& landing, float3 p, int k) {
        const float2 origin = {MID_COLUMN - landing.bounds.line, MID_ROW - landing.bounds.first};
        const float u = dot(landing.u, p.x, p.y, p.z), v = dot(landing.v, p.x, p.y, p.z),
                    w = dot(landing.w, p.x, p.y, p.z);
        if constexpr (CURVED || TILTED) {
            const Shadow shadow(
                {fmaf(k, landing.u.z, u), fmaf(k, landing.v.z, v), fmaf(k, landing.w.z, w)},
                landing.curve());
            scale = fast_reciprocal(shadow.w);
            column = fmaf(shadow.u, scale, origin.x);
            row = fmaf(shadow.v, scale, origin.y);
        } else {
            // If it is only rolled, the whole line is magnified alike and lands in even steps.
            scale = CONE ? reciprocal(w) : 1.0f;
            column = fmaf(k, landing.u.z * scale, fmaf(u, scale, origin.x));
            row = fmaf(k, landing.v.z * scale, fmaf(v, scale, origin.y));
        }
    }

    INLINE float read(const float* patch) const {
        const Floor left(column), below(row);
        const float* cell = patch + left.index * PATCH_PITCH + below.index;
        return (WEIGHTED ? scale * scale : 1.0f) * bilinear(column - left.value, row - below.value,
                                                            cell[0], cell[1], cell[PATCH_PITCH],
                                                            cell[PATCH_PITCH + 1]);
    }
};
