__global__ void put(int* out, int value) { *out = value; }

__global__ void copy_one(int* to, const int* from) { *to = *from; }

// Nothing tells a launch that it only reads `from`.
__global__ void peek(int* to, int* from) { *to = *from; }

__global__ void refuse(int* out) { assert(!out); }

__global__ void publish(int* out, asyncrt::signal ready, asyncrt::signal leave) {
    *out = 7;
    __threadfence_system();
    ready.set(1);
    leave.wait(1);
}

__global__ void await_signal(asyncrt::signal gate) { gate.wait(1); }

__global__ void set_signal(asyncrt::signal gate) { gate.set(1); }

__global__ void await_flag(const volatile int* flag, int* to, const volatile int* from) {
    while (!*flag) {}
    *to = *from;
}

__global__ void raise_flag(volatile int* flag, int value) { *flag = value; }

__global__ void ask(int* out) { *out = asyncrt::hostcall<int>("answer"); }

__global__ void poke(const int* in, int* out, long index) { const_cast<int*>(in)[index] += 1; }
