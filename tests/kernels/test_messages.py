"""The host's half of the in-kernel library, on payloads built here."""

import contextlib
import ctypes
import itertools
import math
import random
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncrt._messages.formatting import FIELD_LIMIT
from asyncrt._messages.payloads import decode_assert, decode_hostcall, decode_print, decode_raise

LIBC = ctypes.CDLL(None)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)


def padded(data):
    return data + bytes(-len(data) % 8)


def record(text, *arguments):
    """Each argument is an int, a float, bytes, or a pair of a kind and its 64 bits."""
    kinds = values = strings = b""
    for argument in arguments:
        match argument:
            case bytes():
                kind, bits = b"s", len(argument) << 16 | len(argument)
                strings += padded(argument)
            case float():
                kind, bits = b"f", int.from_bytes(struct.pack("<d", argument), "little")
            case int():
                kind, bits = b"i", argument % 2**64
            case _:
                kind, bits = argument
        kinds += kind
        values += struct.pack("<Q", bits)
    header = struct.pack("<IIQ", len(arguments), len(text), 0)
    return header + values + padded(kinds) + padded(text) + strings


def printed(text, *arguments):
    return decode_print(bytes(8) + record(text, *arguments))


def hostcall(kind, size, *arguments, mailbox=7):
    return struct.pack("<IHHQ", mailbox, ord(kind), size, 99) + record(b"ask", *arguments)


def snprintf(text, *arguments):
    types = {int: ctypes.c_longlong, float: ctypes.c_double, bytes: ctypes.c_char_p}
    converted = [types[type(argument)](argument) for argument in arguments]
    buffer = ctypes.create_string_buffer(1 << 15)
    size = LIBC.snprintf(buffer, ctypes.c_size_t(len(buffer)), text, *converted)
    return buffer.raw[:size]


def formats(letters, flags, modifiers=("",)):
    subsets = (itertools.combinations(flags, n) for n in range(len(flags) + 1))
    chosen = ["".join(subset) for subset in itertools.chain.from_iterable(subsets)]
    parts = itertools.product(chosen, ("", "12"), ("", ".", ".1", ".9"), modifiers, letters)
    return [f"<%{''.join(each)}>".encode() for each in parts]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (formats("diouxX", "-+ #0"), [0, 1, -1, 255, -(2**31), 2**40 + 5]),
        (formats("dux", "", ("hh", "h", "l", "ll", "z", "j", "t")), [-1, 200, 40000, -(2**63)]),
        (
            formats("eEfFgGaA", "-+ #0"),
            [0.0, -0.0, 1.5, 2.5, -1e-5, 123456.789, 5e-324, 1.99999, -math.inf, math.nan],
        ),
        (formats("s", "-"), [b"", "größe".encode(), b"a longer one than twelve"]),
        (formats("c", "-"), [0, 65, 0x141]),
        ([b"%p", b"%20p", b"%-20p|"], [0, 0xDEADBEEF00]),
    ],
    ids=["integers", "modifiers", "floats", "strings", "characters", "pointers"],
)
def test_flags_widths_and_precisions_agree_with_libc(texts, values):
    for text, value in itertools.product(texts, values):
        assert printed(text, value) == (snprintf(text, value), 0), (text, value)


@seeded
@given(st.floats(), st.sampled_from(b"efga"), st.integers(-30, 30), st.integers(-2, 20))
def test_any_double_agrees_with_libc(value, letter, width, precision):
    arguments = (b"%*.*" + bytes([letter]), width, precision, value)
    assert printed(*arguments) == (snprintf(*arguments), 0)


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        (b"100%% %d%", [1], b"100% 1%"),
        (b"%d %d", [1], b"1 %!d(missing)"),
        (b"%d", [1, 2], b"1"),
        (b"%d %f %s", [2.5, 3, 4], b"%!d(2.5) %!f(3) %!s(4)"),
        (b"%s %f", [(b"p", 16), (b"c", 32)], b"%!s(0x10) %!f(0x20)"),
        (b"%s", [(b"c", 0)], b"(null)"),
        (b"%d", [(b"v", 0)], b"%!d(struct)"),
        (b"%*d", [1.5, 1], b"%!d(* needs an int)"),
        (b"%n %y %d", [(b"p", 8), 1, 2], b"%n %y 2"),
    ],
)
def test_a_mismatch_is_shown_in_place(text, arguments, expected):
    assert printed(text, *arguments) == (expected, 0)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (b"%9000d", 5),
        (b"%-9000s", b"ab"),
        (b"%9500.9000d", -5),
        (b"%.9000f", 0.1),
        (b"%.9000g", 0.1),
    ],
)
def test_a_huge_field_is_cut_and_its_loss_is_exact(text, value):
    output, lost = printed(text, value)
    assert len(output) < FIELD_LIMIT + 10
    assert len(output) + lost == len(snprintf(text, value))


def test_a_width_of_any_number_of_digits_is_bounded():
    output, lost = printed(b"%" + b"9" * 6000 + b"d", 1)
    assert (len(output), lost) == (FIELD_LIMIT, 2**31 - 1 - FIELD_LIMIT)


def test_hostcall_fields():
    call = decode_hostcall(hostcall("v", 0, -1, 2.5, "é".encode(), (b"b", 1), (b"c", 0), (b"p", 8)))
    assert (call.name, call.mailbox, call.token) == ("ask", 7, 99)
    assert repr(call.arguments) == "(-1, 2.5, 'é', True, None, 8)"
    with pytest.raises(ValueError, match="mailbox 4096"):
        decode_hostcall(hostcall("v", 0, mailbox=4096))


@pytest.mark.parametrize(
    ("kind", "size", "result", "bits"),
    [
        ("v", 0, "ignored", 0),
        ("i", 1, -128, 2**64 - 128),
        ("u", 8, np.uint64(2**64 - 1), 2**64 - 1),
        ("b", 1, np.True_, 1),
        ("f", 4, 2, 0x4000000000000000),
        ("f", 4, np.float32("inf"), 0x7FF0000000000000),
        ("p", 8, None, 0),
    ],
)
def test_a_result_that_fits_is_encoded(kind, size, result, bits):
    assert decode_hostcall(hostcall(kind, size)).encode(result) == bits


@pytest.mark.parametrize(
    ("kind", "size", "result", "error", "message"),
    [
        ("i", 4, 1.5, TypeError, "'ask' returned float, but the kernel expects int32_t"),
        ("i", 4, 2**31, OverflowError, "returned 2147483648, .* to 2147483647"),
        ("u", 2, -1, OverflowError, "uint16_t, from 0 to 65535"),
        ("b", 1, None, TypeError, "NoneType, but the kernel expects bool"),
        ("f", 8, "1.5", TypeError, "str, but the kernel expects double"),
        ("f", 4, 1e300, OverflowError, "too large a number, but the kernel expects float"),
        ("p", 8, "here", TypeError, "expects a pointer"),
    ],
)
def test_a_result_that_does_not_fit_is_refused(kind, size, result, error, message):
    with pytest.raises(error, match=message):
        decode_hostcall(hostcall(kind, size)).encode(result)


FORMATTED = bytes(8) + record(b"%*.*s|%#08.3a|%llx|%c|%p", 9, 3, b"abc", 0.1, -1, 65, (b"p", 8))


@pytest.mark.parametrize(
    ("decode", "sound"),
    [
        (decode_print, FORMATTED),
        (decode_raise, FORMATTED),
        (decode_assert, struct.pack("<II", 3, 10) + padded(b"k.cu\0x > 0")),
        (decode_hostcall, hostcall("i", 4, 1, 2.5, b"text")),
    ],
    ids=["print", "raise", "assert", "hostcall"],
)
def test_a_damaged_payload_is_decoded_or_raises_value_error(decode, sound):
    decode(sound)
    for size in range(len(sound) - 7):
        with pytest.raises(ValueError, match="message"):
            decode(sound[:size])
    generator = random.Random(1)
    for _ in range(5000):
        damaged = bytearray(sound)
        for _ in range(generator.randint(1, 4)):
            byte = generator.choice([generator.randrange(256), *b"\0\xff%*.9vbiufpcys"])
            damaged[generator.randrange(len(damaged))] = byte
        with contextlib.suppress(ValueError):
            decode(bytes(damaged))


@seeded
@given(
    st.text("%%%-+ #0*.19hlzdiuxofegaAcspn\n", max_size=24),
    st.lists(
        st.tuples(st.sampled_from([bytes([k]) for k in b"vbiufpcy"]), st.integers(0, 2**64 - 1))
        | st.binary(max_size=4),
        max_size=6,
    ),
)
def test_any_format_with_any_arguments_makes_bounded_text(text, arguments):
    output, lost = printed(text.encode(), *arguments)
    assert len(output) <= len(arguments) * (FIELD_LIMIT + 400) + 10 * len(text)
    assert lost >= 0
