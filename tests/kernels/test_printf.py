"""printf, from the kernel to `launch.output` and `sys.stdout`."""

import re

import numpy as np
import pytest

import asyncrt

SOURCE = r"""
#include <cstdio>
#include <cuda_fp16.h>
#include <stdio.h>

#define EIGHT(n) n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7
#define D8 "%d %d %d %d %d %d %d %d "
enum class Colour : short { red = -2 };
struct Wrapped {
    int value;
    __device__ operator int() const { return value; }
};

__global__ void conversions() {
    const char unterminated[3] = {'a', 'b', 'c'};
    printf("plain 100%%\n");
    std::printf("%d %i %u %o %#x %X %c\n", -1, 2, -3, 8, 255u, 0xabc, 'z');
    printf("%hhd %hu %ld %llu %zu\n", 200, (short)-1, -(1l << 40), ~0ull, sizeof(int));
    printf("%f %.2e %g %a %G\n", 1.5f, 12345.678, 1e-5, 0.75, 1e20);
    printf("[%5d|%-5d|%+05d|%*d|%.*f]\n", 1, 2, 3, -4, 4, 1, 2.25);
    printf("[%5s|%-5s|%.3s|%*.*s|%s]\n", "a", "b", unterminated, 4, 2, unterminated, (char*)0);
    printf("%p %p %d %d %s\n", (void*)0x10, nullptr, true, Colour::red, (unsigned char*)"bytes");
    printf("%u %d %g %d\n", blockDim.x, Wrapped{7}, __float2half(0.5f), blockDim);
    printf("größe %s\n", "π ≈ 3 🙂");
}

__global__ void sixty_four() {
    printf(D8 D8 D8 D8 D8 D8 D8 D8, EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24), EIGHT(32), EIGHT(40),
           EIGHT(48), EIGHT(56));
}

__global__ void mismatched(char* wild) {
    printf("%s %s %s\n", 12345, 2.5, (int*)wild);
    printf("%p %d %n %.0s\n", wild, wild, wild, wild);
    printf("%d %s %d %", 1.5);
}

__global__ void suffixes(const char* text, int size) {
    for (int length = 0; length <= size; ++length) printf("%s|%d\n", text + size - length, length);
}

__global__ void say(int number) { printf("launch %d\n", number); }
__global__ void string(const char* text) { printf("<%s", text); }
__global__ void lines(const char* text, int each) {
    for (int i = 0; i < each; ++i) {  // the spare arguments take room in the ring, not in the text
        printf("%d %d %s\n", blockIdx.x * blockDim.x + threadIdx.x, i, text,
               EIGHT(0), EIGHT(0), EIGHT(0), EIGHT(0), EIGHT(0), EIGHT(0));
    }
}

__global__ void last_words(int* pointer, bool failing) {
    printf("about to %s\n", "fail");
    assert(!failing);
    *pointer = 1;
}
"""
ONE = {"grid": 1, "block": 1}
OUTPUT_CAP = 16 << 20
quiet = pytest.mark.options(echo=False)


async def output_of(device, name, *arguments, **geometry):
    launch = device.queue.launch(
        (await device.compile(SOURCE))[name], *arguments, **geometry or ONE
    )
    await launch
    return launch.output


async def c_string(device, text):
    return await device.array(np.frombuffer(text.encode() + b"\0", "i1"))


def split_loss(output):
    """The text that was kept, and the bytes that the output says were dropped."""
    notice = re.search(r"\n?\[asyncrt: (\d+) more bytes of output were dropped\]\n?\Z", output)
    return output[: notice.start()], int(notice[1])


@pytest.mark.both_paths
async def test_conversions_arrive_in_output_and_on_stdout(device, capsys):
    output = await output_of(device, "conversions")
    assert output.splitlines() == [
        "plain 100%",
        "-1 2 4294967293 10 0xff ABC z",
        "-56 65535 -1099511627776 18446744073709551615 4",
        "1.500000 1.23e+04 1e-05 0x1.8p-1 1E+20",
        "[    1|2    |+0003|4   |2.2]",
        "[    a|b    |abc|  ab|(null)]",
        "0x10 (nil) 1 -2 bytes",
        "1 7 0.5 %!d(struct)",
        "größe π ≈ 3 🙂",
    ]
    assert capsys.readouterr().out == output


@quiet
async def test_64_arguments_without_echo(device, capsys):
    assert await output_of(device, "sixty_four") == "".join(f"{i} " for i in range(64))
    assert capsys.readouterr().out == ""


async def test_a_mismatched_format_follows_no_pointer(device):
    assert (await output_of(device, "mismatched", asyncrt.Pointer(16))).splitlines() == [
        "%!s(12345) %!s(2.5) %!s(0x10)",
        "0x10 16 %n ",
        "%!d(1.5) %!s(missing) %!d(missing) %",
    ]


@quiet
async def test_strings_of_every_length(device):
    text = "".join(chr(33 + i % 89) for i in range(1000))
    output = await output_of(device, "suffixes", await c_string(device, text), 1000)
    assert output.splitlines() == [f"{text[1000 - n :]}|{n}" for n in range(1001)]


@quiet
async def test_a_string_past_the_message_limit_reports_its_exact_loss(device):
    output = await output_of(device, "string", await c_string(device, "x" * 100_000))
    kept, lost = split_loss(output)
    assert kept == "<" + "x" * (100_000 - lost)
    assert len(kept) > 65_000


@quiet
async def test_text_belongs_to_its_launch(device):
    say = (await device.compile(SOURCE))["say"]
    queues = [device.create_queue() for _ in range(4)]
    launches = [queues[i % 4].launch(say, i, grid=1, block=2) for i in range(200)]
    for i, launch in enumerate(launches):
        await launch
        assert launch.output == f"launch {i}\n" * 2


@pytest.mark.both_paths
async def test_text_before_an_assert_comes_with_the_error(device):
    with pytest.raises(asyncrt.KernelAssertionError) as caught:
        await output_of(device, "last_words", None, True)
    assert caught.value.output == "about to fail\n"


@pytest.mark.isolated
@pytest.mark.both_paths
async def test_text_before_a_fault_comes_with_the_error(device):
    with pytest.raises(asyncrt.MemoryFaultError) as caught:
        await output_of(device, "last_words", None, False)
    assert caught.value.output == "about to fail\n"
    assert await output_of(device, "say", 1) == "launch 1\n"


@quiet
@pytest.mark.loops("trio", "blocking")
@pytest.mark.both_paths
async def test_ten_times_the_ring_arrives_whole_and_in_each_threads_order(device):
    # The ring has 32,768 slots of 128 bytes, and each of these 49,152 lines takes seven.
    text = "z" * 250
    output = await output_of(device, "lines", await c_string(device, text), 12, threads=4096)
    arrived = sorted(output.splitlines(), key=lambda line: int(line.partition(" ")[0]))
    assert arrived == [f"{thread} {i} {text}" for thread in range(4096) for i in range(12)]


@quiet
@pytest.mark.loops("trio")
async def test_output_past_the_cap_reports_its_exact_loss(device):
    text = "z" * 10_000
    output = await output_of(device, "lines", await c_string(device, text), 8, threads=256)
    kept, lost = split_loss(output)
    printed = sum(len(f"{thread} {i} {text}\n") for thread in range(256) for i in range(8))
    assert OUTPUT_CAP - 20_000 < len(kept) <= OUTPUT_CAP
    # The notice starts a line, so the newline before it may or may not be the kernel's.
    assert printed - lost - len(kept) == kept.endswith(" " + text)
