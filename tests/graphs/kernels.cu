__constant__ int offset[1];

__global__ void add(int* x, int amount, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += amount;
}

// Appends a digit, so that the result tells the order.
__global__ void append(int* x, int digit) { *x = *x * 10 + digit; }

__global__ void add_offset(int* x) { *x += offset[0]; }

__global__ void check(int* x, int ok) {
    assert(ok);
    *x += 1;
}

__global__ void say(int value) { printf("value %d\n", value); }

__global__ void ask(int* x) { *x = asyncrt::hostcall<int>("next", *x); }

__global__ void hold(asyncrt::signal started, asyncrt::signal gate) {
    started.add(1);
    gate.wait(1);
}

__global__ void poke(int* x, long i) { x[i] = 1; }

__global__ void endless() { asyncrt::sleep(20'000'000'000); }
