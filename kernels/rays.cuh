// The projectors' model; `runtime/cpu/projector/rays.rs` is its twin on the CPU.
//
// Voxel and pixel coordinates count from the middle of the volume and of the detector, which
// keeps them small and their f32 rounding with them. Volumes are stored (y, x, z) and projections
// (view, column, row), so that the lanes of a warp run along z and along a detector column.

// A CURVED detector is told by the plane that touches it in the middle, as in `geometry/curve.rs`.
template <bool>
struct CurveOf {
    float arc, lift;
};

// A flat one's takes no memory.
template <>
struct CurveOf<false> {
    static constexpr float arc = 0.0f, lift = 0.0f;

    CurveOf() = default;
    INLINE CurveOf(float, float) {}
};

using Curve = CurveOf<CURVED>;

// The fourth numbers of the points and directions are the `Extras` of `geometry/lowered.rs`.
struct View {
    float4 point, point_du, point_dv;              // a point of the ray through pixel (u, v)
    float4 direction, direction_du, direction_dv;  // and its direction
    float4 u, v, w;                                // voxel p lands on (u.p, v.p) / w.p

    INLINE Curve curve() const { return {point.w, point_du.w}; }
    INLINE float height() const { return point_dv.w; }
    INLINE float2 angles() const { return {direction.w, direction_du.w}; }
    INLINE float helix_z() const { return direction_dv.w; }
};

constexpr float PI = 3.14159265f;
constexpr float MID_X = (NX - 1) * 0.5f, MID_Y = (NY - 1) * 0.5f, MID_Z = (NZ - 1) * 0.5f;
constexpr float MID_COLUMN = (COLUMNS - 1) * 0.5f, MID_ROW = (ROWS - 1) * 0.5f;
constexpr index_t STRIDE_X = PITCH, STRIDE_Y = index_t(PITCH) * NX;

INLINE const View& view_at(const Fused& f, int view) {
    return reinterpret_cast<const View*>(f.views)[view];
}

INLINE const float* detector_of(const Fused& f, int slot) {
    return f.source + index_t(slot) * COLUMNS * PITCH;
}

INLINE float dot(float4 row, float x, float y, float z) {
    return fmaf(row.z, z, fmaf(row.y, y, fmaf(row.x, x, row.w)));
}

INLINE float3 at_pixel(float4 base, float4 du, float4 dv, float u, float v) {
    return {fmaf(v, dv.x, fmaf(u, du.x, base.x)), fmaf(v, dv.y, fmaf(u, du.y, base.y)),
            fmaf(v, dv.z, fmaf(u, du.z, base.z))};
}

// The point of the detector's plane on the ray through a pixel, and how many of the plane's rows
// one row covers there.
INLINE float3 flatten(Curve curve, float u, float v) {
    if constexpr (CURVED) {
        float sine, cosine;
        sincospif(curve.arc * u * (1.0f / PI), &sine, &cosine);
        const float secant = reciprocal(cosine);
        return {sine * secant * reciprocal(curve.arc), fmaf(v + curve.lift, secant, -curve.lift),
                secant};
    }
    return {u, v, 1.0f};
}

// A point lands on the pixel (u, v) / w, and is magnified 1 / w times.
struct Shadow {
    float u, v, w;

    // From its u, v and w for the detector's plane.
    INLINE Shadow(float3 flat, Curve curve) : u(flat.x), v(flat.y), w(flat.z) {
        if constexpr (CURVED) {
            const float aside = curve.arc * u, distance = fast_sqrt(fmaf(aside, aside, w * w));
            u = distance * atanf(aside * reciprocal(w)) * reciprocal(curve.arc);
            v = fmaf(curve.lift, w - distance, v);
            w = distance;
        }
    }

    template <typename ViewOrLanding>
    INLINE Shadow(const ViewOrLanding& view, float x, float y, float z)
        : Shadow({dot(view.u, x, y, z), dot(view.v, x, y, z), dot(view.w, x, y, z)}, view.curve()) {
    }

    // For an upright detector, on which only v depends on z.
    template <typename ViewOrLanding>
    INLINE Shadow(const ViewOrLanding& view, float3 p)
        : Shadow({dot(view.u, p.x, p.y, 0.0f), dot(view.v, p.x, p.y, p.z),
                  dot(view.w, p.x, p.y, 0.0f)},
                 view.curve()) {}
};

// The slots [begin, end) outside which no view sees the slices [first, last]. If the scan climbs,
// CLIMB times the views' heights are in order, and each sees only within CLIMB_REACH of its own.
template <typename Views>
INLINE int2 slots_seeing(const Views& f, int first, int last) {
    if (CLIMB == 0) return {0, SLOTS};
    const auto first_above = [&](float height) {
        int low = 0, high = SLOTS;
        while (low < high) {
            const int middle = (low + high) / 2, view = f.view(middle);
            const bool is_above = view < 0 || CLIMB * view_at(f, view).height() > height;
            is_above ? high = middle : low = middle + 1;
        }
        return low;
    };
    const float a = CLIMB * (first - MID_Z), b = CLIMB * (last - MID_Z);
    return {first_above(fminf(a, b) - CLIMB_REACH), first_above(fmaxf(a, b) + CLIMB_REACH)};
}

// The weight of linear interpolation at a distance.
INLINE float tent(float distance) { return __saturatef(1.0f - fabsf(distance)); }

// Between two cells of a low line and two of a high one.
INLINE float bilinear(float across, float along, float low, float low_next, float high,
                      float high_next) {
    const float near = fmaf(along, low_next - low, low), far = fmaf(along, high_next - high, high);
    return fmaf(across, far - near, near);
}

// What interpolating `extent` ones gives at a position.
INLINE float covered(float position, int extent) {
    return __saturatef(0.5f * (extent + 1) - fabsf(position - 0.5f * (extent - 1)));
}

// The two samples around a position. One outside the array gets no weight and a valid index.
struct Taps {
    int low, high;
    float low_weight, high_weight;

    INLINE Taps(float position, int extent) {
        const float near = clamp(position, -1.0f, extent);
        const Floor cell(near);
        const float fraction = near - cell.value;
        low_weight = within(cell.index, extent) ? 1.0f - fraction : 0.0f;
        high_weight = cell.index + 1 < extent ? fraction : 0.0f;
        low = min(max(cell.index, 0), extent - 1);
        high = min(cell.index + 1, extent - 1);
    }
};

// A driving axis, and the other two: (y, z), (x, z) or (x, y).
struct Axes {
    int axis;

    template <typename Triple>
    INLINE auto along(Triple t) const {
        return axis == 0 ? t.x : axis == 1 ? t.y : t.z;
    }
    template <typename Triple>
    INLINE auto first(Triple t) const {
        return axis == 0 ? t.y : t.x;
    }
    template <typename Triple>
    INLINE auto second(Triple t) const {
        return axis == 2 ? t.y : t.z;
    }
};

INLINE float3 point_at(const View& view, float u, float v) {
    const float3 flat = flatten(view.curve(), u, v);
    return at_pixel(view.point, view.point_du, view.point_dv, flat.x, flat.y);
}

INLINE float3 direction_at(const View& view, float u, float v) {
    if (!CONE) return {view.direction.x, view.direction.y, view.direction.z};
    const float3 flat = flatten(view.curve(), u, v);
    return at_pixel(view.direction, view.direction_du, view.direction_dv, flat.x, flat.y);
}

// Joseph's method: a ray is sampled once in each voxel plane across its driving axis, at
// (a + plane * da, b + plane * db) in the other two.
struct Ray : Axes {
    float a, da, b, db;
    float length;  // in mm, from one plane to the next

    template <bool IS_UPRIGHT>
    INLINE static Ray through(const View& view, float u, float v) {
        const float3 d = direction_at(view, u, v);
        const bool steep = !IS_UPRIGHT && fabsf(d.z) > TIE * fmaxf(fabsf(d.x), fabsf(d.y));
        return driven(steep ? 2 : fabsf(d.x) > TIE * fabsf(d.y) ? 0 : 1, view, u, v);
    }

    INLINE static Ray driven(int axis, const View& view, float u, float v) {
        const float3 p = point_at(view, u, v), d = direction_at(view, u, v);
        Ray ray;
        ray.axis = axis;
        const float step = reciprocal(ray.along(d));
        ray.da = ray.first(d) * step;
        ray.db = ray.second(d) * step;
        ray.a = fmaf(-ray.along(p), ray.da, ray.first(p));
        ray.b = fmaf(-ray.along(p), ray.db, ray.second(p));
        const float3 mm = {d.x * VOXEL_X, d.y * VOXEL_Y, d.z * VOXEL_Z};
        ray.length = fast_sqrt(mm.x * mm.x + mm.y * mm.y + mm.z * mm.z) * fabsf(step);
        return ray;
    }

    INLINE float first_weight(float3 voxel) const {
        return tent(fmaf(along(voxel), da, a) - first(voxel));
    }
    INLINE float second_weight(float3 voxel) const {
        return tent(fmaf(along(voxel), db, b) - second(voxel));
    }
};

// The rays of one column of an upright detector. In a plane they cross between the same two lines
// of voxels, evenly spaced along z.
struct Fan : Ray {
    float spacing, spacing_change;

    INLINE Fan(const View& view, float u, const Ray& first) : Ray(first) {
        spacing_change = view.direction_dv.z * reciprocal(along(direction_at(view, u, 0.0f)));
        spacing = fmaf(-along(point_at(view, u, 0.0f)), spacing_change, view.point_dv.z);
        if constexpr (CURVED) {
            const float per_row = flatten(view.curve(), u, 0.0f).z;
            spacing *= per_row;
            spacing_change *= per_row;
        }
    }

    INLINE float spacing_at(float plane) const { return fmaf(plane, spacing_change, spacing); }
};

struct Strides {
    index_t x = STRIDE_X, y = STRIDE_Y, z = 1;
};

// The planes [begin, end) that a ray has to visit.
struct Planes {
    int begin, end;
    float middle;

    INLINE explicit Planes(int count) : begin(0), end(count), middle((count - 1) * 0.5f) {}

    // Drops planes in which offset + plane * slope is under `limit`.
    INLINE void keep_above(float offset, float slope, float limit) {
        // A ray that passes far off must keep none: its plane may even lie behind the source.
        const float crossing =
            clamp(__fdividef(limit - offset, slope) + middle, -2.0f, 2.0f * middle + 2.0f);
        if (slope > 1e-20f)
            begin = max(begin, int(crossing));
        else if (slope < -1e-20f)
            end = min(end, int(crossing) + 2);
        else if (offset < limit)
            end = 0;
    }

    // Drops planes in which it is too far outside `extent` voxels to touch one.
    INLINE void keep_inside(float offset, float slope, int extent) {
        keep_above(offset, slope, -0.5f * (extent + 1));
        keep_above(-offset, -slope, -0.5f * (extent + 1));
    }
};

// How far along one axis of the detector's plane the rays that touch a voxel can lie from it. `row`
// is the view's u or v, and the voxel lands on `center` at depth `w`. A ray touches voxels within
// one step on two axes, and in their own plane on the third.
template <bool IS_UPRIGHT, typename ViewOrLanding>
INLINE float reach_of(const ViewOrLanding& view, float4 row, float center, float w) {
    const float x = fabsf(row.x - center * view.w.x), y = fabsf(row.y - center * view.w.y);
    const float z = IS_UPRIGHT ? 0.0f : fabsf(row.z - center * view.w.z);
    const float nearest = w - fabsf(view.w.x) - fabsf(view.w.y) - fabsf(view.w.z);
    return __fdividef(IS_UPRIGHT ? fmaxf(x, y) : x + y + z - fminf(x, fminf(y, z)), nearest);
}

// A reach on the plane as one on a curved detector, at least so far from the middle column.
INLINE float column_reach(Curve curve, float distance, float reach) {
    const float inner = curve.arc * fmaxf(distance - reach, 0.0f);
    return reach * fast_reciprocal(fmaf(inner, inner, 1.0f));
}

// Its rows bend away from those of the plane, by under 0.4 of their height for each unit of the fan
// angle's tangent.
INLINE float row_reach(Curve curve, float height, float2 reach) {
    return fmaf(0.4f * height * curve.arc, reach.x, reach.y);
}

// The pixels [first, last] of `extent` that are within reach of a position.
INLINE int2 pixels_around(float center, float reach, int extent) {
    const float position = center + (extent - 1) * 0.5f;
    return {int(ceilf(clamp(position - reach, 0.0f, extent))),
            int(floorf(clamp(position + reach, -1.0f, extent - 1)))};
}

// The columns whose rays can touch a voxel that lands on `u` of the plane.
template <bool IS_UPRIGHT, typename ViewOrLanding>
INLINE int2 columns_touching(const ViewOrLanding& view, float u, float w) {
    float reach = reach_of<IS_UPRIGHT>(view, view.u, u, w);
    if constexpr (CURVED) {
        const float arc = view.curve().arc;
        reach = column_reach(view.curve(), fabsf(u), reach);
        u = atanf(arc * u) * reciprocal(arc);
    }
    return pixels_around(u, reach, COLUMNS);
}

INLINE int2 rows_touching(const View& view, float u, float v, float w) {
    float reach = reach_of<false>(view, view.v, v, w);
    if constexpr (CURVED) {
        const Curve curve = view.curve();
        reach =
            row_reach(curve, fabsf(v + curve.lift), {reach_of<false>(view, view.u, u, w), reach});
        v = fmaf(v + curve.lift, rsqrtf(fmaf(curve.arc * u, curve.arc * u, 1.0f)), -curve.lift);
    }
    return pixels_around(v, reach, ROWS);
}
