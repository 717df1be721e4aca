// Sums and maxima, in f64 and in a fixed order. Each result's terms are cut into PARTS runs, and
// GROUP threads, one or a whole block, reduce a run. With several parts `finish` combines them.
// Axes are in the operands' memory order. The kernel's other outputs are stored on the way.

constexpr long long RESULTS = 1LL * KEPT_0 * KEPT_1 * KEPT_2,
                    TERMS = 1LL * REDUCED_0 * REDUCED_1 * REDUCED_2;
constexpr index_t RUN = (TERMS + PARTS - 1) / PARTS;

// One result of each reduced output. Bit k of MAXIMA says whether output k is a maximum.
struct Totals {
    double at[TOTALS];

    INLINE static Totals nothing() {
        Totals totals;
        for (int k = 0; k < TOTALS; ++k)
            totals.at[k] = MAXIMA >> k & 1 ? __longlong_as_double(0xFFF0000000000000) : 0.0;
        return totals;
    }

    template <typename Terms>
    INLINE void add(const Terms& terms) {
        for (int k = 0; k < TOTALS; ++k) {
            // A maximum is one of its f32 terms, so narrowing it loses nothing.
            at[k] = MAXIMA >> k & 1 ? greater(at[k], terms.at[k]) : at[k] + terms.at[k];
        }
    }
};

INLINE void locate(int (&i)[3], index_t result, index_t term) {
    i[AXIS_2] = take_digit(result, KEPT_2) + take_digit(term, REDUCED_2);
    i[AXIS_1] = take_digit(result, KEPT_1) + take_digit(term, REDUCED_1);
    i[AXIS_0] = result + term;
}

INLINE void deliver(const Fused& f, index_t result, const Totals& total) {
    int i[3];
    locate(i, result, 0);
    Outputs outputs;
    for (int k = 0; k < TOTALS; ++k) outputs.at[k] = total.at[k];
    f.store_totals(i[0], i[1], i[2], outputs);
}

INLINE void run(const Fused& f) {
    const index_t group = GROUP == 1 ? index_t(blockIdx.x) * THREADS + threadIdx.x : blockIdx.x;
    if (group >= RESULTS * PARTS) return;
    const index_t result = group % RESULTS, begin = group / RESULTS * RUN;
    const index_t end = begin + RUN < TERMS ? begin + RUN : TERMS;

    Totals total = Totals::nothing();
#pragma unroll 4
    for (index_t term = begin + threadIdx.x % GROUP; term < end; term += GROUP) {
        int i[3];
        locate(i, result, term);
        const Outputs outputs = f.evaluate(i[0], i[1], i[2]);
        f.store(i[0], i[1], i[2], outputs);
        total.add(outputs);
    }
    if constexpr (GROUP > 1) {
        __shared__ Totals totals[GROUP];
        for (int half = GROUP / 2; half > 0; half /= 2) {
            if (threadIdx.x >= half && threadIdx.x < 2 * half) totals[threadIdx.x] = total;
            __syncthreads();
            if (threadIdx.x < half) total.add(totals[threadIdx.x + half]);
        }
        if (threadIdx.x > 0) return;
    }
    if (PARTS == 1)
        deliver(f, result, total);
    else
        reinterpret_cast<Totals*>(f.partials)[group] = total;
}

INLINE void finish(const Fused& f) {
    const index_t result = index_t(blockIdx.x) * THREADS + threadIdx.x;
    if (result >= RESULTS) return;
    Totals total = Totals::nothing();
#pragma unroll 16
    for (int part = 0; part < PARTS; ++part) {
        total.add(reinterpret_cast<const Totals*>(f.partials)[part * RESULTS + result]);
    }
    deliver(f, result, total);
}
