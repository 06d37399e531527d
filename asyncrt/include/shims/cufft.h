// cuFFT's functions are for the host. Kernels only use its types.
#pragma once

#include <cuComplex.h>

typedef float cufftReal;
typedef double cufftDoubleReal;
typedef cuComplex cufftComplex;
typedef cuDoubleComplex cufftDoubleComplex;

// Of the device functions that cuFFT can call for each element.
#define ASYNCRT_CALLBACKS(letter, T) \
    typedef T (*cufftCallbackLoad##letter)(void*, size_t, void*, void*); \
    typedef void (*cufftCallbackStore##letter)(void*, size_t, T, void*, void*);
ASYNCRT_CALLBACKS(R, cufftReal) ASYNCRT_CALLBACKS(D, cufftDoubleReal)
ASYNCRT_CALLBACKS(C, cufftComplex) ASYNCRT_CALLBACKS(Z, cufftDoubleComplex)
#undef ASYNCRT_CALLBACKS
