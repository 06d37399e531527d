"""Every compiler must describe the same source in the same way."""

import pytest

from asyncrt._errors import CompileError

# The declaration; then its type, kind, size, dtype, the pointer's alignment, and whether const.
PARAMETERS = [
    ("bool a", "bool", "scalar", 1, "bool", 1, False),
    ("char b", "char", "scalar", 1, "char", 1, False),
    ("signed char c", "signed char", "scalar", 1, "int8", 1, False),
    ("unsigned short d", "unsigned short", "scalar", 2, "uint16", 1, False),
    ("const unsigned e", "unsigned int", "scalar", 4, "uint32", 1, False),
    ("long long f", "long long", "scalar", 8, "int64", 1, False),
    ("size_t g", "unsigned long", "scalar", 8, "uint64", 1, False),
    ("real h", "double", "scalar", 8, "float64", 1, False),
    ("half i", "half", "scalar", 2, "float16", 1, False),
    ("__nv_bfloat16 j", "nv_bfloat16", "scalar", 2, "bfloat16", 1, False),
    ("Small k", "Small", "scalar", 1, "uint8", 1, False),
    ("Plain l", "Plain", "scalar", 4, "int32", 1, False),
    ("Pair<int, 2> m", "Pair<int, 2>", "struct", 8, None, 1, False),
    ("Wide n", "Wide", "struct", 16, None, 1, False),
    ("float3 o", "float3", "struct", 12, None, 1, False),
    ("__int128 oa", "__int128", "struct", 16, None, 1, False),
    ("unsigned __int128* ob", "unsigned __int128*", "pointer", 8, None, 16, False),
    ("asyncrt::signal p", "asyncrt::signal", "signal", 8, None, 1, False),
    ("const float* __restrict__ q", "const float*", "pointer", 8, "float32", 4, True),
    ("real* const r", "double*", "pointer", 8, "float64", 8, False),
    ("volatile int* s", "volatile int*", "pointer", 8, "int32", 4, False),
    ("void* t", "void*", "pointer", 8, None, 1, False),
    ("const Wide* u", "const Wide*", "pointer", 8, None, 16, True),
    ("Opaque* v", "Opaque*", "pointer", 8, None, 1, False),
    ("float4* w", "float4*", "pointer", 8, "float32", 16, False),
    ("const uchar2* x", "const uchar2*", "pointer", 8, "uint8", 2, True),
    ("half2* y", "half2*", "pointer", 8, "float16", 4, False),
    ("__nv_bfloat162* z", "nv_bfloat162*", "pointer", 8, "bfloat16", 4, False),
    ("const float** aa", "const float**", "pointer", 8, "uint64", 8, False),
    ("float* const* ab", "float* const*", "pointer", 8, "uint64", 8, True),
    ("const Small* ac", "const Small*", "pointer", 8, "uint8", 1, True),
    ("const bool* ad", "const bool*", "pointer", 8, "bool", 1, True),
    ("const Plain* ae", "const Plain*", "pointer", 8, "int32", 4, True),
]
SOURCE = (
    f"""
#include <cuda_bf16.h>
#include <cuda_fp16.h>
typedef double real;
enum class Small : unsigned char {{ one }};
enum Plain {{ two }};
struct alignas(16) Wide {{ float x; }};
template <class E, int Count> struct Pair {{ E e[Count]; }};
struct Opaque;

__global__ void everything({", ".join(each[0] for each in PARAMETERS)}) {{}}
"""
    + """
extern "C" __global__ void plain(char a, double b, short c, Wide d) {}
__global__ void arrays(float rows[][3], const int flat[], int) {}
static __global__ void internal() {}
namespace { __global__ void unnamed(int /* not, this */ n) {} }
namespace image::filters {
__global__ void __launch_bounds__(128) blur(float* pixels) {}
extern "C" { __global__ void sharpen(float* pixels) {} }
}
__global__ void twice(const float* reals) {}
__global__ void twice(int whole) {}
template <class E, int Count = 2> __global__ void scale(E* data, E by) {}
template __global__ void scale<short, 3>(short*, short);
#define MAKE(name, type) __global__ void name(type* made) {}
MAKE(by_macro, long)
// __global__ void commented() {}
__device__ int counter;
namespace image { __constant__ float weights[4]; }
__device__ const short table[3] = {1, 2, 3};
__global__ void user(int i) { counter += image::weights[i] + table[i]; }
"""
)


@pytest.fixture(scope="module")
def image(compile_anywhere):
    return compile_anywhere(SOURCE, instantiate=["scale<float>", "scale<real, 1 + 3>"])


@pytest.fixture
def kernels(image):
    return {kernel.name: kernel for kernel in image.kernels}


def test_types(kernels):
    found = [
        (each.name, each.type, each.kind, each.size, each.dtype, each.alignment, each.const)
        for each in kernels["everything"].parameters
    ]
    assert found == [(text.split()[-1], *facts) for text, *facts in PARAMETERS]


def test_offsets_are_those_of_a_struct(kernels):
    assert [each.offset for each in kernels["plain"].parameters] == [0, 8, 16, 32]


def test_every_kernel_is_found_under_its_own_name(kernels):
    del kernels["everything"], kernels["plain"]
    assert {name: [(p.type, p.name) for p in k.parameters] for name, k in kernels.items()} == {
        "arrays": [("float(*)[3]", "rows"), ("const int*", "flat"), ("int", None)],
        "internal": [],
        "unnamed": [("int", "n")],
        "image::filters::blur": [("float*", "pixels")],
        "image::filters::sharpen": [("float*", "pixels")],
        "twice(const float*)": [("const float*", "reals")],
        "twice(int)": [("int", "whole")],
        "scale<float>": [("float*", "data"), ("float", "by")],
        "scale<real, 1 + 3>": [("double*", "data"), ("double", "by")],
        "scale<short, 3>": [("short*", "data"), ("short", "by")],
        "by_macro": [("long*", None)],
        "user": [("int", "i")],
    }


def test_launch_bounds(kernels):
    assert kernels["image::filters::blur"].max_threads == 128


def test_variables_are_the_users_alone(image):
    found = {each.name: (each.size, each.constant) for each in image.variables}
    assert found.pop("table", (6, True)) == (6, True)  # which a compiler may fold away
    assert found == {"counter": (4, False), "image::weights": (16, True)}
    assert not image.uses_channel
    assert not image.uses_heap


def test_macros_rewrite_the_source_and_nothing_else(compile_anywhere):
    source = """
    #if WIDE
    __global__ void wide(double x) {}
    #else
    __global__ void narrow(T x, char (*a)[A + N]) { assert(undeclared); }
    #endif
    #define size 1
    #define value 2"""
    defines = {"T": "unsigned short", "A": 1, "N": 2, "WIDE": False, "NDEBUG": None}
    (kernel,) = compile_anywhere(source, defines=defines).kernels
    assert [each.type for each in kernel.parameters] == ["unsigned short", "char(*)[3]"]


def test_kernels_in_a_header_follow_its_changes(compile_anywhere, tmp_path):
    folder = tmp_path / "mes données"
    folder.mkdir()
    (folder / "k.cu").write_bytes(b'\xef\xbb\xbf#include "k.cuh"\r\n')
    for type in ("int", "float"):
        text = f"\ufeff// é\r\n__global__ void k({type} n) {{ assert(table[n > 0]); }}"
        text = text.replace("__global__", "__device__ const int table[] = {0, 1}; __global__")
        (folder / "k.cuh").write_bytes(text.encode())
        image = compile_anywhere(folder / "k.cu")
        assert [(each.type, each.name) for each in image.kernels[0].parameters] == [(type, "n")]
        assert image.uses_channel
        assert all(each.constant for each in image.variables)


def test_the_working_directory_is_not_searched(compile_anywhere, tmp_path, monkeypatch):
    (tmp_path / "nearby.h").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CompileError, match=r"nearby\.h"):
        compile_anywhere('#include "nearby.h"\n')


def test_an_error_points_at_the_users_line(compile_anywhere):
    name = 'my "é" \\ file.cu'
    with pytest.raises(CompileError) as caught:
        compile_anywhere("\n\n__global__ void k() { mistake(); }", name=name, defines={"N": 1})
    for text in (str(caught.value), caught.value.log):
        assert f"{name}:3:" in text
        assert "mistake" in text
        assert "asyncrt_" not in text


def test_instantiating_what_is_not_there_says_so(compile_anywhere):
    with pytest.raises(CompileError, match="cannot instantiate scael<int>"):
        compile_anywhere(
            "template <class E> __global__ void scale() {}", instantiate=["scael<int>"]
        )


def test_a_kernel_that_is_only_declared_cannot_be_instantiated(compile_anywhere):
    with pytest.raises(CompileError, match=r"\blater\b"):
        compile_anywhere("template <class E> __global__ void later();", instantiate=["later<int>"])


def test_the_limit_on_parameters(compile_anywhere):
    source = "struct Big { char bytes[SIZE]; }; __global__ void k(Big) {}"
    assert compile_anywhere(source, defines={"SIZE": 32764}).kernels[0].parameters[0].size == 32764
    with pytest.raises(CompileError, match=r"32765 bytes.* 32764"):
        compile_anywhere(source, defines={"SIZE": 32765})


def test_hundreds_of_parameters(compile_anywhere):
    declared = ", ".join(f"const unsigned long long* p{index}" for index in range(500))
    (kernel,) = compile_anywhere(f"__global__ void k({declared}) {{}}").kernels
    assert [(p.name, p.offset) for p in kernel.parameters] == [(f"p{i}", 8 * i) for i in range(500)]
