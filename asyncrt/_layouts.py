"""Checks NumPy's layout of a value or a buffer against the compiler's layout of a struct.

Each check raises `ValueError`, with the end of a sentence that starts with the parameter's type.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ._compiler.image import Layout, ParameterInfo
from ._dtypes import accepted_bits, convert_scalar, element_bit, is_floating, numeric_dtypes

_MAX_SHOWN = 12  # runs of each layout, in a message
_MAX_FITTING = 16  # dtypes that are remembered for one struct
_MAX_SUGGESTION = 300  # characters
_NUMPY_NAMES = {"char": "int8", "pointer": "uint64"}
# What a member takes besides its own dtype. Old code keeps 16-bit floats in `unsigned short`.
_ALSO_TAKES = {"pointer": ("int64",), "uint16": ("float16", "bfloat16")}


class _Run(NamedTuple):
    """Numbers of one type, side by side."""

    start: int
    end: int
    element: Layout


def pointer_bits(parameter: ParameterInfo) -> int:
    """The element bits of buffers that a pointer surely takes. Records need a closer look."""
    if parameter.layout is None:
        return accepted_bits(parameter.dtype, parameter.alignment)
    return _struct_bits(parameter.layout)


@functools.lru_cache(maxsize=1024)
def _struct_bits(layout: Layout) -> int:
    return sum(element_bit(each) for each in numeric_dtypes() if _holds(layout, each))


@functools.lru_cache(maxsize=1024)
def fitting_records(layout: Layout) -> set[np.dtype[Any]]:
    """The dtypes that `check_buffer` has passed so far. A kernel's plan takes these by itself."""
    return set()


def check_buffer(parameter: ParameterInfo, dtype: np.dtype[Any]) -> None:
    """For a buffer whose element bit is not among `pointer_bits`."""
    layout = parameter.layout
    if layout is None:
        wanted = "uint8" if parameter.dtype == "char" else parameter.dtype
        raise ValueError(f'the buffer holds {dtype}; create it with dtype="{wanted}"')
    if not _holds(layout, dtype):
        raise ValueError(
            f"that points at {_describe(layout)}, and the buffer holds {_describe_dtype(dtype)}; "
            f"create it with {_suggestion(layout)}, or pass its bytes as they are with "
            '.view("uint8")'
        )
    if len(fitting := fitting_records(layout)) < _MAX_FITTING:
        fitting.add(dtype)


def check_value(layout: Layout | None, value: np.ndarray[Any, Any] | np.generic) -> None:
    """For a contiguous value with as many bytes as the parameter."""
    if layout is None or _is_raw(value.dtype):
        return
    if _differs(layout, value.dtype) and not _reads_the_same(layout, value):
        raise ValueError(
            f"that is {_describe(layout)}, and the value holds {_describe_dtype(value.dtype)}; "
            f"create it with {_suggestion(layout)}, or pass its bytes as they are with "
            "np.frombuffer(value, np.uint8)"
        )


def pack_vector(layout: Layout, value: tuple[object, ...] | complex) -> bytes | None:
    """`None` unless the struct is a few numbers of one type, as a vector is."""
    elements = {member.layout for member in layout.members}
    if len(elements) != 1 or (element := elements.pop()).dtype in (None, "pointer"):
        return None
    places = [x.offset + index * element.size for x in layout.members for index in range(x.count)]
    parts, dtype = value, _dtype_of(element)
    if isinstance(parts, complex):
        parts = parts.real, parts.imag
        if len(places) != 2 or not is_floating(dtype):
            raise ValueError(f"{value} is complex, and that is {_describe(layout)}")
    if len(parts) != len(places):
        raise ValueError(f"it has {len(places)} components and the tuple has {len(parts)}")
    packed = bytearray(layout.size)
    for place, part in zip(places, parts, strict=True):
        packed[place : place + element.size] = convert_number(part, element.dtype, dtype)
    return bytes(packed)


def convert_number(value: object, name: str | None, dtype: np.dtype[Any]) -> bytes:
    """Plain `char` takes either sign."""
    if name == "char" and isinstance(value, int | np.uint8) and 128 <= value < 256:
        return bytes([value])
    return convert_scalar(value, dtype)


def explain_size(layout: Layout | None, value: np.ndarray[Any, Any] | np.generic) -> str:
    """What to add to the complaint that a value has the wrong number of bytes."""
    if layout is None or not layout.members:
        return ""
    return (
        f": it is {_describe(layout)}, and the value holds {_describe_dtype(value.dtype)}; "
        f"create it with {_suggestion(layout)}"
    )


@functools.lru_cache(maxsize=1024)
def _holds(layout: Layout, dtype: np.dtype[Any]) -> bool:
    """Whether an array of this dtype is an array of these structs."""
    if _is_raw(dtype):
        return True
    if dtype.names is None:
        # No plain dtype could describe a struct of mixed members, so any is just storage.
        elements = {run.element for run in _runs(layout)}
        return len(elements) != 1 or _takes(elements.pop(), _number(dtype))
    if layout.size % dtype.itemsize and dtype.itemsize % layout.size:
        return False
    # A struct may be made of several records, but its padding must not pass for one.
    if dtype.itemsize < layout.size:
        described = _number_bytes(dtype) * (layout.size // dtype.itemsize)
        if described > _member_bytes(layout):
            return False
    return not _differs(layout, dtype)


@functools.lru_cache(maxsize=1024)
def _differs(layout: Layout, dtype: np.dtype[Any]) -> bool:
    """Whether some member would not find its own type, where an array of `dtype` overlays it."""
    for index in _samples(max(1, dtype.itemsize // layout.size)):
        for run in _runs(layout, index * layout.size):
            at = run.start
            while at < run.end:
                found = _numbers_at(dtype, at % dtype.itemsize)
                if found is None:
                    return True
                number, before, after = found
                lines_up = (at - before - run.start) % run.element.size == 0
                is_whole = lines_up and _takes(run.element, number)
                if not (is_whole or (_is_raw(number) and before + after >= run.element.size)):
                    return True
                at += after if after + before < dtype.itemsize else run.end
    return False


def _reads_the_same(layout: Layout, value: np.ndarray[Any, Any] | np.generic) -> bool:
    """Whether each member gets the number that was meant, although some types differ.

    Small integers read the same with either sign, and the zeros that fill an array as any type.
    """
    data, dtype = np.asarray(value).tobytes(), value.dtype
    for start, end, element in _runs(layout, every=True):
        for at in range(start, end, element.size):
            found = _numbers_at(dtype, at % dtype.itemsize)
            if found is None:
                return False
            number, before, after = found
            if _is_raw(number) and after >= element.size:
                continue
            first = at - before % number.itemsize
            last = max(first + number.itemsize, at + element.size)
            if dtype.names is None and not any(data[first:last]):
                continue
            if first != at:
                return False
            if not _takes(element, number):
                wanted = _dtype_of(element)
                if wanted.kind not in "iub" or number.kind not in "iu":
                    return False
                meant = np.frombuffer(data, number, 1, at).item()
                if np.frombuffer(data, wanted, 1, at).item() != meant:
                    return False
    return True


def _runs(layout: Layout, start: int = 0, count: int = 1, *, every: bool = False) -> Iterator[_Run]:
    """Leaves out what takes any bytes: arrays of bytes, and members of which only a size is known.

    Of an array of structs, it has only samples unless `every` is set.
    """
    if layout.dtype and not (count > 1 and layout.dtype in ("char", "int8", "uint8")):
        yield _Run(start, start + count * layout.size, layout)
    elif layout.members:
        for index in range(count) if every else _samples(count):
            for member in layout.members:
                at = start + index * layout.size + member.offset
                yield from _runs(member.layout, at, member.count, every=every)


def _samples(count: int) -> list[int]:
    """The indices that are checked in an array, which can be huge, and whose elements are alike."""
    return sorted({*range(min(count, 8)), count - 1})


def _member_bytes(layout: Layout) -> int:
    return sum(each.count * _member_bytes(each.layout) for each in layout.members) or layout.size


def _fields(dtype: np.dtype[Any]) -> list[tuple[np.dtype[Any], int]]:
    """Each with its offset."""
    fields = dtype.fields
    return [(fields[name][0], fields[name][1]) for name in dtype.names or ()] if fields else []


def _number_bytes(dtype: np.dtype[Any]) -> int:
    if dtype.base.names is None or not dtype.itemsize:
        return dtype.itemsize
    count = dtype.itemsize // dtype.base.itemsize
    return count * sum(_number_bytes(field) for field, _ in _fields(dtype.base))


def _numbers_at(dtype: np.dtype[Any], offset: int) -> tuple[np.dtype[Any], int, int] | None:
    """The type at this offset, and the bytes of its run before and after. None in a gap."""
    element = dtype.base
    if element.names is None:
        return _number(element), offset, dtype.itemsize - offset
    within = offset % element.itemsize
    for field, start in _fields(element):
        if start <= within < start + field.itemsize:
            found = _numbers_at(field, within - start)
            if found and _is_only(element, found[0]):
                return found[0], offset, dtype.itemsize - offset
            return found
    return None


@functools.lru_cache(maxsize=1024)
def _is_only(dtype: np.dtype[Any], number: np.dtype[Any]) -> bool:
    """Whether it is nothing but such numbers, with no gap."""
    if dtype.base.names is None:
        return _number(dtype.base) == number
    is_full = _number_bytes(dtype) == dtype.itemsize and not _is_raw(number)
    return is_full and all(_is_only(field, number) for field, _ in _fields(dtype.base))


def _number(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What C++ sees in a dtype that has no fields."""
    parts = {"c": f"f{dtype.itemsize // 2}", "m": "i8", "M": "i8", "U": "u4"}
    return np.dtype(parts[dtype.kind]) if dtype.kind in parts else dtype


def _is_raw(dtype: np.dtype[Any]) -> bool:
    return dtype.names is None and dtype.type in (np.uint8, np.int8, np.void, np.bytes_)


def _dtype_of(element: Layout) -> np.dtype[Any]:
    name = f"i{element.size}" if element.dtype == "enum" else element.dtype or f"V{element.size}"
    return np.dtype(_NUMPY_NAMES.get(name, name))


def _takes(element: Layout, number: np.dtype[Any]) -> bool:
    if element.size == number.itemsize == 1:
        return True
    if element.dtype == "enum":  # whose sign is the compiler's choice
        return number.kind in "iu" and number.itemsize == element.size
    return number == _dtype_of(element) or str(number) in _ALSO_TAKES.get(element.dtype or "", ())


def _describe(layout: Layout) -> str:
    members = [(_name(each.layout), each.count, each.offset) for each in layout.members]
    return _listed(layout.size, members)


def _name(layout: Layout) -> str:
    return layout.dtype or f"({_describe(layout)})"


def _describe_dtype(dtype: np.dtype[Any]) -> str:
    if dtype.names is None:
        return str(dtype)
    fields = [
        (_describe_dtype(field.base), field.itemsize // (field.base.itemsize or 1), offset)
        for field, offset in _fields(dtype)
    ]
    return f"records of {_listed(dtype.itemsize, fields)}"


def _listed(size: int, members: list[tuple[str, int, int]]) -> str:
    shown = [f"{name}{f'[{count}]' * (count != 1)} at {at}" for name, count, at in members]
    if len(shown) > _MAX_SHOWN:
        shown[_MAX_SHOWN:] = ["..."]
    return f"{size} bytes" + f" {{{', '.join(shown)}}}" * bool(shown)


def _suggestion(layout: Layout) -> str:
    elements = {run.element for run in _runs(layout)}
    if len(elements) == 1 and _is_only(_as_dtype(layout), number := _dtype_of(elements.pop())):
        return f'dtype="{number}"'
    if layout.members and len(text := repr(_specification(layout))) <= _MAX_SUGGESTION:
        return f"dtype={text}"
    return "a dtype of that layout (align=True pads as C++ does)"


def _as_dtype(layout: Layout) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(_specification(layout))
    return dtype


def _specification(layout: Layout) -> Any:
    """What `np.dtype` takes. The compiler does not tell the members' names."""
    if not layout.members:
        return str(_dtype_of(layout)).lstrip("|")
    formats = [(_specification(each.layout), each.count) for each in layout.members]
    return {
        "names": [f"f{index}" for index in range(len(formats))],
        "formats": [each if count == 1 else (each, (count,)) for each, count in formats],
        "offsets": [each.offset for each in layout.members],
        "itemsize": layout.size,
    }
