// A GPU runs these. The stand-in takes their parameters from the cubin, and kernels.cpp does the rest.
__constant__ int factor = 3;

struct Pair {
    short a;
    double b;
};

extern "C" {

__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__global__ void mixed(signed char a, double b, Pair c, bool d, double* sum) {
    *sum = a + b + c.a + c.b + d;
}

__global__ void count(int* n) { *n += 1; }

__global__ void checked_count(int* n, int ok) {
    assert(ok);
    *n += 1;
}

__global__ void say(int value) { printf("value %d\n", value); }

__global__ void scale(int* const* stored) { **stored *= factor; }

__global__ void store(char* base, long offset) { *reinterpret_cast<int*>(base + offset) = 1; }

// Sets flags[1] as it starts, and waits for flags[0].
__global__ void store_when_told(volatile int* flags, int* to) {
    flags[1] = 1;
    for (int i = 0; i < 20'000 && !flags[0]; i++) __nanosleep(1'000'000);
    *to = 1;
}

// A barrier for a number of threads that is not a multiple of 32.
__global__ void illegal(int threads) { asm volatile("bar.sync 1, %0;" ::"r"(threads)); }

__global__ void trap() { __trap(); }

__global__ void endless() { asyncrt::sleep(20'000'000'000); }

__global__ void nap(long nanoseconds) { asyncrt::sleep(nanoseconds); }

__global__ void slow_copy(float* to, const float* from, int n, long nanoseconds) {
    asyncrt::sleep(nanoseconds);
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) to[i] = from[i];
}

__global__ void hold(asyncrt::signal started, asyncrt::signal gate) {
    started.add(1);
    gate.wait(1);
}

}  // extern "C"
