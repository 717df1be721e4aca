// The dense routines that make each entry on its own. Matrices are stored by columns, and `first`
// is the whole matrix's column at which the result starts. The result may be in `a`'s place.

enum { from_planes, to_planes, identity, transpose, lower, diagonal, add_diagonal, add_scaled };

// `b` and `c` are the other operands, if there are any. A scalar is always a float.
template <int ROUTINE, typename Out, typename In>
__device__ void run(int first, Out* result, const In* a = nullptr, const void* b = nullptr,
                    const void* c = nullptr) {
    const long long index = blockIdx.x * (long long)THREADS + threadIdx.x;
    if (index >= ROWS * COLUMNS) return;
    const long long row = index % ROWS, own = index / ROWS, column = first + own;
    const auto scalar = [](const void* number) { return *static_cast<const float*>(number); };
    const Real* other = static_cast<const Real*>(b);
    result[index] = ROUTINE == identity       ? Real(row == column)
                    : ROUTINE == transpose    ? a[row * ALL_COLUMNS + column]
                    : ROUTINE == lower        ? (row >= column ? a[index] : 0)
                    : ROUTINE == diagonal     ? a[own * ALL_COLUMNS + column]
                    : ROUTINE == add_diagonal ? a[index] + (row == column ? scalar(b) : 0)
                    : ROUTINE == add_scaled   ? a[index] + scalar(c) * other[index]
                                              : a[index];
}
