// Every header of Thrust starts with this one. Here it also lets NVRTC read those that mix device
// code with host code.
#pragma once

// Thrust's CUDA system launches kernels from the host. In a kernel its algorithms run in the
// calling thread, as those of the C++ system do.
#ifndef THRUST_DEVICE_SYSTEM
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP
#endif

#include_next <thrust/detail/config.h>

// NVRTC refuses a `__host__` function even if nothing calls it.
#undef _CCCL_HOST
#define _CCCL_HOST __device__

#include <cstdint>
#include <cstring>
#include <cuda/std/iterator>
#include <utility>

// Thrust names these in code that no kernel runs, so their functions are never defined.
namespace std {
template <class, class> class basic_istream;
template <class, class> class basic_ostream;
template <class> class allocator;
template <class> struct allocator_traits;
template <class> struct iterator_traits;
struct ios_base {
    enum { failbit };
};
struct string {
    __device__ string(const char* = "");
    __device__ string& operator+=(const string&);
    __device__ const char* c_str() const;
};
struct bad_alloc {
    __device__ virtual const char* what() const noexcept;
};
struct runtime_error {
    __device__ runtime_error(const char*);
};
}  // namespace std

// Thrust specialises the host's trait for its pointers, which libcu++ ignores under NVRTC.
THRUST_NAMESPACE_BEGIN
template <class, class, class, class> class pointer;
THRUST_NAMESPACE_END
template <class... _T>
struct cuda::std::iterator_traits<THRUST_NS_QUALIFIER::pointer<_T...>>
    : ::std::iterator_traits<THRUST_NS_QUALIFIER::pointer<_T...>> {};
