// Interpolates each row at `i + shift + stretch * i`, or with TRANSPOSED spreads it from there. A
// thread makes RUN neighbouring elements, and a warp takes neighbouring rows.

// `geometry/upright.rs` has the same.
INLINE float cubic(float distance) {
    const float d = fminf(fabsf(distance), 3.0f);
    const float near = (d - 1.0f) * fmaf(fmaf(4.0f / 3, d, -1.0f), d, -1.0f);
    const float middle = (d - 1.0f) * fmaf(-7.0f / 12, d, 1.25f),
                far = (d - 3.0f) * fmaf(1.0f / 12, d, -0.25f);
    return d < 1.0f ? near : (d - 2.0f) * (d < 2.0f ? middle : far);
}

INLINE void run(const Fused& f) {
    long long thread = 1ll * blockIdx.x * THREADS + threadIdx.x;
    Line line(0);
    line.index[1] = take_digit(thread, EXTENT_1);
    const int first = take_digit(thread, tiles(EXTENT_2, RUN)) * RUN;
    if (thread >= EXTENT_0) return;
    line.index[0] = thread;
    const float* numbers = f.positions + line.index[0] * POSITIONS_0 + line.index[1] * POSITIONS_1;
    const float shift = numbers[0], stretch = numbers[POSITIONS_2];
    const float scale = reciprocal(1.0f + stretch);
#pragma unroll 2
    for (int own = first; own < first + RUN; ++own) {
        if (EXTENT_2 % RUN != 0 && own >= EXTENT_2) break;
        const auto term = [&](int other) {
            const int moved = TRANSPOSED ? other : own, fixed = TRANSPOSED ? own : other;
            const float weight = cubic(fmaf(stretch, moved, shift) + (moved - fixed));
            return weight * (within(other, LENGTH) ? line.load(f, other) : 0.0f);
        };
        // With `Floor`, NVRTC 13.0 takes a tap's negative offset for one of 16 GiB.
        const int low = TRANSPOSED ? int(floorf((own - shift - 3.0f) * scale)) + 1
                                   : own + int(floorf(fmaf(stretch, own, shift))) - 2;
        float sum = 0.0f;
#pragma unroll
        for (int tap = 0; tap < 6; ++tap) sum += term(low + tap);
        // Where the row shrinks, more of its elements reach this one.
        for (int other = low + 6; TRANSPOSED && other < (own - shift + 3.0f) * scale; ++other)
            sum += term(other);
        line.store(f, own, sum);
    }
}
