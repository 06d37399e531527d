"""What is known about other people's headers."""

from __future__ import annotations

import os
import re
from collections.abc import Set

_FRAMEWORK = re.compile(r"(torch|ATen|THC|c10|pybind11|nanobind)/.*|Python\.h")
# These are left out unread, which is quicker, and the same with a toolkit as without.
_FOR_THE_HOST = re.compile(
    r"(io|i|o|f|s)stream|iomanip|iosfwd|string|vector|(unordered_)?(map|set)|deque|list|queue|stack"
    r"|chrono|random|thread|mutex|condition_variable|future|filesystem|regex|memory|stdexcept"
    r"|exception|(unistd|pthread|omp|mpi|nccl|nvml|nvrtc|nvToolsExt\w*|cuda_profiler_api)\.h"
    r"|(cublas|cudnn|cusparse|cusolver|npp|nvjpeg)\w*\.h|cufft(Xt|w)?\.h|curand\.h"
    r"|(sys|bits|nvtx3|gtest|GL|opencv2)/.*|cuda_(e?gl|vdpau)_interop\.h"
    r"|thrust/((host|device|universal)_vector|device_(malloc|free|new|delete)\w*)\.h"
)
_OF_THE_SYSTEM = re.compile(
    r"\w+|(arpa|linux|netinet)/.*|(alloca|ctype|dirent|dlfcn|errno|fcntl|fenv|getopt|glob|libgen"
    r"|locale|malloc|memory|netdb|poll|sched|semaphore|setjmp|signal|stdarg|strings|wchar)\.h"
)
# NVIDIA's libraries for kernels, which only NVRTC has, and the macros by which sources notice them.
_DEVICE_LIBRARY = re.compile(r"(cub|cuda|thrust)/.*|(mma|curand_kernel|cuda_fp[468])\.h")
_ITS_MACRO = re.compile(r"_*(CUB|CCCL|LIBCUDACXX|THRUST|CURAND|CUDA_MMA|CUDA_FP[468])_\w+")
# nvcc includes some of these in every file, and headers for the host bring the others along.
_IMPLIED = {
    "cuda_fp16.h": "half half2 __half __half2 __float2half __half2float",
    "cuda_bf16.h": "nv_bfloat16 nv_bfloat162 __nv_bfloat16 __nv_bfloat162 __float2bfloat16",
    "cuComplex.h": "cuComplex cuFloatComplex cuDoubleComplex",
    "cstdlib": "RAND_MAX",
    "sys/types.h": "ssize_t u_char u_short u_int u_long u_int8_t u_int16_t u_int32_t u_int64_t",
    "cufft.h": "cufftReal cufftDoubleReal cufftComplex cufftDoubleComplex "
    + " ".join(f"cufftCallbackLoad{x} cufftCallbackStore{x}" for x in "RDCZ"),
    **dict.fromkeys(["algorithm", "cmath", "cstdint", "limits", "type_traits", "utility"], "std"),
}
FRAMEWORK_NAMESPACES = frozenset({"at", "c10", "torch", "py", "pybind11"})


def is_toolkit(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "cuda_runtime_api.h"))


def is_a_framework(header: str) -> bool:
    """Such a header is for the host even if the user's folders have it."""
    return bool(_FRAMEWORK.fullmatch(header))


def is_for_the_host(header: str) -> bool:
    return is_a_framework(header) or bool(_FOR_THE_HOST.fullmatch(header))


def is_known(header: str) -> bool:
    """Whether it is sure to hold no kernels, and no settings for them."""
    return is_for_the_host(header) or bool(_OF_THE_SYSTEM.fullmatch(header))


def is_asked_about(header: str, conditions: Set[str]) -> bool:
    """Whether an `#if` with these words would take another branch without the header."""
    return bool(_DEVICE_LIBRARY.fullmatch(header)) and any(map(_ITS_MACRO.fullmatch, conditions))


def stand_in(header: str) -> str:
    """For a header that is left out, but would have defined `CUDA_VERSION`."""
    return "#include <cuda.h>\n" * header.startswith(("ATen/cuda/", "c10/cuda/"))


def implied_includes(names: Set[str]) -> str:
    """For code that uses these names without declaring them."""
    needed = (header for header, given in _IMPLIED.items() if not names.isdisjoint(given.split()))
    return "".join(f"#include <{header}>\n" for header in needed)
