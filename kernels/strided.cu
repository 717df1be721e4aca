// Copies between two arrays of any strides. The destination is fastest along axis 2. A block moves
// squares of axes 1 and 2 through shared memory, so that it also reads along the source's fastest
// axis if that is axis 1.

constexpr int SIDE = 32, THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS)
    strided(float* to, const float* from, long long n0, long long n1, long long n2, long long to0,
            long long to1, long long to2, long long from0, long long from1, long long from2) {
    __shared__ float square[SIDE][SIDE + 1];
    const long long across = (n2 + SIDE - 1) / SIDE, down = (n1 + SIDE - 1) / SIDE;
    const bool turns = from1 != 0 && llabs(from1) < llabs(from2);
    const int lane = threadIdx.x % SIDE, warp = threadIdx.x / SIDE;
    for (long long tile = blockIdx.x; tile < n0 * down * across; tile += gridDim.x) {
        const long long line = tile / across, i0 = line / down;
        const long long i1 = (line - i0 * down) * SIDE, i2 = (tile - line * across) * SIDE;
#pragma unroll
        for (int k = 0; k < SIDE; k += THREADS / SIDE) {
            const int a = turns ? lane : warp + k, b = turns ? warp + k : lane;
            if (i1 + a < n1 && i2 + b < n2)
                square[a][b] = from[i0 * from0 + (i1 + a) * from1 + (i2 + b) * from2];
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < SIDE; k += THREADS / SIDE) {
            const int a = warp + k, b = lane;
            if (i1 + a < n1 && i2 + b < n2)
                to[i0 * to0 + (i1 + a) * to1 + (i2 + b) * to2] = square[a][b];
        }
        __syncthreads();
    }
}
