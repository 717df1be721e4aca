// Elementwise arithmetic. A block takes a box of TILE_0 x TILE_1 x TILE_2 elements, with axes in
// the result's memory order. A box that also spans an operand's fastest axis transposes it
// through L1.

constexpr int EACH = TILE_0 * TILE_1 * TILE_2 / THREADS;

INLINE void run(const Fused& f) {
    unsigned block = blockIdx.x;
    const int corner_2 = take_digit(block, tiles(EXTENT_2, TILE_2)) * TILE_2;
    const int corner_1 = take_digit(block, tiles(EXTENT_1, TILE_1)) * TILE_1;
    const int corner_0 = block * TILE_0;

    int index[EACH][3];
    bool exists[EACH];
    Outputs values[EACH];
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        unsigned place = threadIdx.x + k * THREADS;
        int* i = index[k];
        i[AXIS_2] = corner_2 + take_digit(place, TILE_2);
        i[AXIS_1] = corner_1 + take_digit(place, TILE_1);
        i[AXIS_0] = corner_0 + place;
        exists[k] = i[AXIS_0] < EXTENT_0 && i[AXIS_1] < EXTENT_1 && i[AXIS_2] < EXTENT_2;
        if (exists[k]) values[k] = f.evaluate(i[0], i[1], i[2]);
    }
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        if (exists[k]) f.store(index[k][0], index[k][1], index[k][2], values[k]);
    }
}
