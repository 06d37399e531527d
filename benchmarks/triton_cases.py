"""Launches of Triton's kernels with PyTorch's results for them, to run on a device with no GPU."""

from typing import NamedTuple

import torch
import triton
from torch.nn import functional
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from . import triton_kernels as kernels


class Launch:
    """`settings` has the kernel's constants and the compiler's options, as Triton's launches do."""

    def __init__(self, kernel, grid, *arguments, **settings):
        self.kernel, self.grid, self.arguments, self.settings = kernel, grid, arguments, settings

    def compile(self, architecture=80):
        """Specialises on ones and on multiples of 16, as a launch on a GPU would."""
        names = self.kernel.arg_names
        constants = {name: value for name, value in self.settings.items() if name in names}
        options = {name: value for name, value in self.settings.items() if name not in names}
        signature, attributes = dict.fromkeys(names, "constexpr"), {}
        for index, (name, value) in enumerate(zip(names, self.arguments, strict=False)):
            if type(value) is int and value == 1:
                constants[name] = value
                continue
            signature[name] = mangle_type(value)
            if torch.is_tensor(value) or (type(value) is int and value % 16 == 0):
                attributes[index,] = [["tt.divisibility", 16]]
        source = ASTSource(self.kernel, signature, constants, attributes)
        return triton.compile(source, GPUTarget("cuda", architecture, 32), options)


class Case(NamedTuple):
    launches: list[Launch]
    expected: list[tuple[torch.Tensor, torch.Tensor]]  # an argument, and what it must then hold
    tolerance: float

    @property
    def tensors(self):
        return {x for launch in self.launches for x in launch.arguments if torch.is_tensor(x)}

    def check(self, results):
        for result, (_, expected) in zip(results, self.expected, strict=True):
            limits = {"atol": self.tolerance, "rtol": self.tolerance}
            torch.testing.assert_close(result, expected, check_dtype=False, **limits)

    async def load(self, device, compiled):
        """A function that runs the launches on fresh copies of the tensors, and checks them."""
        loaded = [(await device.load(each))[each.name] for each in compiled]

        async def run(stopwatch):
            buffers = {each: await device.array(each) for each in self.tensors}
            with stopwatch:
                for kernel, launch in zip(loaded, self.launches, strict=True):
                    arguments = [buffers.get(each, each) for each in launch.arguments]
                    done = device.queue.launch(kernel, *arguments, grid=launch.grid)
                await done
            results = [await device.queue.read(buffers[each]) for each, _ in self.expected]
            self.check(map(torch.from_numpy, results))

        return run


def normal(count, *shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return [torch.randn(shape, generator=generator).to(dtype) for _ in range(count)]


def add(n):
    x, y, out = normal(3, n)
    launch = Launch(kernels.add, (triton.cdiv(n, 1024),), x, y, out, n, BLOCK=1024)
    return Case([launch], [(out, x + y)], 0)


def softmax(rows, width):
    x, out = normal(2, rows, width)
    launch = Launch(kernels.softmax, (rows,), x, out, width, BLOCK=triton.next_power_of_2(width))
    return Case([launch], [(out, x.softmax(1))], 1e-6)


def layer_norm(rows, width):
    (x, out), (gain, bias) = normal(2, rows, width, dtype=torch.half), normal(2, width)
    block = triton.next_power_of_2(width)
    launch = Launch(kernels.layer_norm, (rows,), x, gain, bias, out, width, 1e-5, BLOCK=block)
    return Case([launch], [(out, functional.layer_norm(x.float(), [width], gain, bias))], 1e-3)


def product(m, n, k, tile, dtype=torch.half):
    """Of small whole numbers, so that every type gives the exact result."""
    a, b = ((2 * normal(1, *shape)[0]).round() for shape in ((m, k), (k, n)))
    out = torch.zeros(m, n, dtype=torch.float32 if dtype.is_floating_point else torch.int32)
    grid = triton.cdiv(m, tile), triton.cdiv(n, tile)
    arguments = a.to(dtype), b.to(dtype), out, m, n, k
    return Case([Launch(kernels.product, grid, *arguments, TILE=tile, DEPTH=32)], [(out, a @ b)], 0)


def attention(heads, length, width, tile):
    q, k, v, out = normal(4, heads, length, width, dtype=torch.half)
    arguments = q, k, v, out, length, width**-0.5
    launch = Launch(kernels.attention, (length // tile, heads), *arguments, WIDTH=width, TILE=tile)
    expected = functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), is_causal=True
    )
    return Case([launch], [(out, expected)], 2e-3)
