__global__ void forward(const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[(long long)i << 40] = fmaxf(x[i] + y[i], 0);
}
