// The transpose of `gather.cu`. A thread has a whole line of the result to itself, so its sums need
// no atomics and keep their order.

constexpr int RESULT_LENGTH = AXIS == 0 ? EXTENT_0 : AXIS == 1 ? EXTENT_1 : EXTENT_2;

INLINE void run(const Fused& f) {
    const long long thread = 1ll * blockIdx.x * THREADS + threadIdx.x;
    if (thread >= 1ll * EXTENT_0 * EXTENT_1 * EXTENT_2 / RESULT_LENGTH) return;
    const Line line(thread);
    const auto add = [&](int place, float term) {
        const float sum = f.result0[line.at(0, place) * RESULT_0 + line.at(1, place) * RESULT_1 +
                                    line.at(2, place) * RESULT_2];
        line.store(f, place, sum + term);
    };
    for (int place = 0; place < RESULT_LENGTH; ++place) line.store(f, place, 0.0f);
    for (int place = 0; place < LENGTH; ++place) {
        const float given =
            f.positions[line.at(0, place) * POSITIONS_0 + line.at(1, place) * POSITIONS_1 +
                        line.at(2, place) * POSITIONS_2];
        const float position = clamp(given, 0.0f, RESULT_LENGTH - 1);
        const int left = position;
        const float part = position - left, value = given != given ? given : line.load(f, place);
        add(left, (1.0f - part) * value);
        if (part != 0.0f) add(left + 1, part * value);
    }
}
