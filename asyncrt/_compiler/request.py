"""Turns what users pass to `compile` and `load` into checked values."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
import re
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from .._errors import ArgumentError, CompileError
from .image import Request
from .long_texts import encode, replace
from .shortages import raise_if_shortage, typed_shortages

MAX_SOURCE_BYTES = 16 << 20
MAX_IMAGE_BYTES = 1 << 30
DEFAULT_NAME = "<source>"

_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w., ]*\))?", re.ASCII)
_FILE_NAME = re.compile(r"[^\n;{}#]*\.(cuh?|hip|[ch](pp|xx)?|cc|ptx|cubin|fatbin)", re.IGNORECASE)
_RUNS_ON = re.compile(r"[\0\n\r\ud800-\udfff]|\\\s*$|/\*(?!.*\*/)")  # a macro, past its own line
# What a template-id can be made of. It is pasted into generated source, so it must not end a
# statement, open a comment or start a directive.
_TEMPLATE_ID = re.compile(r"(?!.*/[/*])(::)?[^\W\d][\w :<>,*&()\[\]+\-/%!=|^~?.']*")


@typed_shortages()
def make_request(
    source: object,
    *,
    name: object = None,
    defines: object = None,
    include_dirs: object = (),
    options: object = (),
    instantiate: object = (),
    checked: bool = False,
    sanitize: bool = False,
) -> Request:
    """Reads the source if it is a file, so this blocks."""
    folders = [_folder(each) for each in _sequence("include_dirs", include_dirs)]
    if isinstance(source, os.PathLike):
        own_name = _line("source", os.fsdecode(source), is_path=True)
        text = _decode(_read(own_name, MAX_SOURCE_BYTES, "source"), own_name)
        folders.insert(0, os.path.realpath(os.path.dirname(own_name)))
        own_name = os.fsencode(own_name).decode(errors="replace")
    elif isinstance(source, str):
        own_name, text = DEFAULT_NAME, _checked_text(source)
    else:
        raise _wrong("source", source, "CUDA C++ text (str) or a file (pathlib.Path)")
    shown = own_name if name is None else _line("name", name)
    text = replace(text.removeprefix("\ufeff"), "\r\n", "\n").replace("\r", "\n")
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise _refusal(f"{shown}:{line}: the source has a NUL character; save it as UTF-8 text")
    return Request(
        text=text,
        name=shown,
        defines=_defines(defines),
        include_dirs=tuple(dict.fromkeys(folders)),
        options=tuple(_line("options", each) for each in _sequence("options", options)),
        instantiate=tuple(dict.fromkeys(map(_instance, _sequence("instantiate", instantiate)))),
        checked=checked,
        sanitize=sanitize,
    )


@typed_shortages()
def read_image(image: object, signatures: object) -> tuple[bytes, dict[str, str]]:
    """The arguments of `Compiler.inspect`, from those of `Device.load`. This blocks too."""
    if signatures is None:
        signatures = {}
    if not isinstance(signatures, Mapping) or not all(
        isinstance(part, str) for pair in signatures.items() for part in pair
    ):
        raise _wrong("signatures", signatures, 'a mapping such as {"k": "const float*, int"}')
    if isinstance(image, bytes | bytearray | memoryview):
        _check_size(memoryview(image).nbytes, MAX_IMAGE_BYTES, "the image")
        return bytes(image), dict(signatures)
    if isinstance(image, os.PathLike) or (isinstance(image, str) and "\n" not in image):
        path = _line("image", os.fsdecode(image), is_path=True)
        return _read(path, MAX_IMAGE_BYTES, "image"), dict(signatures)
    raise _wrong(
        "image",
        image,
        "bytes, a path or a kernel that Triton has compiled; for PTX text, pass text.encode()",
    )


def line_directive(name: str, line: int = 1) -> str:
    """A line after which diagnostics and `__FILE__` speak of that line of `name`."""
    return '#line {} "{}"\n'.format(line, re.sub(r'[\\"?]', r"\\\g<0>", name))


def source_after_prelude(request: Request) -> str:
    """The user's macros and text.

    The macros are not options of the compiler, since one called `N` or `T` would then rewrite the
    prelude. <assert.h> is read again for the sake of `NDEBUG`.
    """
    macros = "".join(f"#define {macro} {value}\n" for macro, value in request.defines)
    return (
        f"{line_directive('<defines>')}{macros}#include <assert.h>\n"
        f"{line_directive(request.name)}{request.text}"
    )


def _refusal(message: str) -> CompileError:
    return CompileError(message, log=message)


def _wrong(parameter: str, value: object, wanted: str) -> ArgumentError:
    got = f"{type(value).__name__} {reprlib.repr(value)}"
    return ArgumentError(f"{parameter}: got {got}, but expected {wanted}", parameter=parameter)


def _check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise _refusal(f"{what} is larger than the limit of {limit >> 20} MiB; split it up")


def _read(path: str, limit: int, parameter: str) -> bytes:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            _check_size(size, limit, path)
            content = file.read(size or limit + 1)  # pipes and devices have no size
    except OSError as error:
        raise_if_shortage(error)
        message = f"cannot read the {parameter} file {path!r}: {error.strerror}"
        raise ArgumentError(message, parameter=parameter) from None
    _check_size(len(content), limit, path)
    return content


def _decode(content: bytes, path: str) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        byte = f"{content[error.start]:#04x}"
        raise _refusal(f"{path}:{line}: byte {byte} is not UTF-8; save the file as UTF-8") from None


def _checked_text(text: str) -> str:
    _check_size(len(text), MAX_SOURCE_BYTES, "the source")
    try:
        _check_size(len(encode(text)), MAX_SOURCE_BYTES, "the source")
    except UnicodeEncodeError as error:
        problem = f"it has the lone surrogate {error.object[error.start]!r}"
        raise _refusal(f"the source cannot be encoded as UTF-8: {problem}") from None
    if len(text) < 4096 and not text.startswith("//") and _FILE_NAME.fullmatch(text):
        raise ArgumentError(
            f"source: a str is compiled as text, but {text!r} looks like a file's name; "
            f"pass pathlib.Path({text!r})",
            parameter="source",
        )
    return text


def _sequence(parameter: str, value: object) -> list[object]:
    if isinstance(value, str | bytes | os.PathLike):
        raise _wrong(parameter, value, f"a list; write {parameter}=[{value!r}]")
    if value is None:
        return []
    # An array of no dimensions claims to be iterable.
    if (
        isinstance(value, Mapping)
        or not isinstance(value, Iterable)
        or not getattr(value, "ndim", 1)
    ):
        raise _wrong(parameter, value, "a list")
    return list(value)


def _line(parameter: str, value: object, *, is_path: bool = False) -> str:
    # A path may hold surrogates, which stand for bytes that are not UTF-8.
    forbidden = "[\0\n\r\ud800-\udc7f\udd00-\udfff]" if is_path else "[\0\n\r\ud800-\udfff]"
    if not isinstance(value, str) or not value or re.search(forbidden, value):
        raise _wrong(parameter, value, "a str of one line, not empty and with no NUL")
    return value


def _folder(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise _wrong("include_dirs", value, "a folder's path")
    folder = Path(_line("include_dirs", os.fsdecode(value), is_path=True))
    if not os.path.isdir(folder):
        message = f"include_dirs: there is no folder {str(folder)!r}"
        raise ArgumentError(message, parameter="include_dirs")
    return os.path.realpath(folder)


def _instance(value: object) -> str:
    text = _line("instantiate", value).strip()
    if not _TEMPLATE_ID.fullmatch(text) or text.count("(") != text.count(")"):
        raise _wrong("instantiate", value, 'the name of a kernel, such as "scale<float>"')
    return text


def _defines(defines: object) -> tuple[tuple[str, str], ...]:
    if defines is None:
        return ()
    if not isinstance(defines, Mapping):
        raise _wrong("defines", defines, 'a mapping such as {"TILE": 16}')
    for macro in defines:
        if not isinstance(macro, str) or not _MACRO.fullmatch(macro):
            raise _wrong("defines", macro, "the name of a macro")
    return tuple(sorted((macro, _replacement(macro, value)) for macro, value in defines.items()))


def _replacement(macro: str, value: object) -> str:
    if value is None:
        return "1"  # as for -DNAME
    with contextlib.suppress(TypeError, OverflowError):  # NumPy calls a timedelta64 an integer
        if isinstance(value, numbers.Integral):  # bool too: 0 and 1 work in both #if and code
            return str(int(value))
        if isinstance(value, numbers.Real) and math.isfinite(value):
            return repr(float(value))
    if isinstance(value, str) and not _RUNS_ON.search(value):
        return value
    raise _wrong("defines", value, f"a finite number or one line of text for {macro}")
