"""Has any C++ compiler tell the real parameter types of a source's kernels.

A probe appended to the source leaves a description of each kernel in the output, as text. The probe
must name the kernels, and only the compiler knows them all. So they are guessed from the text, and
the guess is checked against the binary. Where it was wrong (macros, overloads, `#if`), the binary's
symbols name the kernels for a second compilation.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._errors import CompileError
from . import headers
from .declarations import Declaration, find_declarations, split_parameter
from .elf import Elf
from .image import MAX_ARGUMENT_BYTES, KernelInfo, Layout, Member, ParameterInfo, Request
from .long_texts import find_all
from .names import demangle, template_name
from .request import line_directive
from .types import KNOWN, describe, known_layout, parse_type

PREFIX = "asyncrt_signature_"  # of the variables that the probe adds
_MAX_MEMBERS = 64  # of a struct that is taken apart; the probe must also ask about the next
_COMMENT = re.compile(r"/\*asyncrt_(kernel|field) (?:(\d+)|[^=\n]*=(.*)\])\*/")
_PROBE_ERROR = re.compile(r"^<(?:kernel (.*)|asyncrt)>[:\d]+ error: (.*)", re.MULTILINE)


class Target(NamedTuple):
    name: str  # what users look up
    expression: str  # a constant C++ expression: the kernel's address
    symbol: str | None = None  # if it is known already
    with_members: bool = True  # the structs among its parameters are taken apart


class Build(NamedTuple):
    """What one run of a compiler gives."""

    binary: bytes
    elf: Elf  # holds the probe's variables
    kernels: Sequence[str]  # the symbols of all kernels, asked for or not
    lowered: Sequence[str] | None = None  # the symbol of each target, if the compiler tells
    assembly: bytes = b""  # the PTX, which holds the probe's text instead where it can
    log: str = ""


Builder = Callable[[Sequence[Target]], Build]


def probe_source(targets: Sequence[Target]) -> str:
    """The text to append to the source."""
    with_members = all(target.with_members for target in targets)
    lines = [_probe_header(with_members)] if targets else []
    for index, target in enumerate(targets):
        lines.append(line_directive(f"<kernel {target.name}>"))
        lines.append(f"ASYNCRT_PROBE({index}, {target.expression})\n")
    return "".join(lines)


def build_with_signatures(
    request: Request, builder: Builder, text: str | None = None
) -> tuple[Build, list[KernelInfo]]:
    """Runs `builder` once if it can, and again where the probe was at fault.

    `builder` compiles the source followed by `probe_source(targets)`, or raises `CompileError`.
    The kernels come in the order of its last `targets`. `text` is the preprocessed source, with
    `__global__` left in it, for a compiler that has that at hand.
    """
    texts = [text] if text else headers.texts_mentioning("__global__", request)
    declarations = [each for part in texts for each in find_declarations(part)]
    instances = [Target(name, f"&{name}") for name in request.instantiate]
    counts = Counter(each.name for each in declarations if not each.is_template)
    templates = {each.name for each in declarations if each.is_template}
    # The code that takes structs apart adds 15 ms to NVRTC's 40 for a small source.
    expects_structs = not all(map(_has_only_known_types, declarations))
    guesses = [
        Target(name, f"&::{name}", with_members=expects_structs)
        for name, count in counts.items()
        if count == 1 and name not in templates and name not in request.instantiate
    ]
    targets, build = guesses + instances, None
    if guesses:
        with _unless_the_source_is_at_fault():
            build = builder(targets)
    builder = functools.partial(_with_members_if_possible, builder)
    if build is None:
        targets, build = instances, _build_instances(request, builder, instances)
    targets, missed = _match(targets, build)
    for target in targets:
        if (
            build.lowered
            and target.name in request.instantiate
            and target.symbol not in build.kernels
        ):
            message = f"{request.name}: {target.name} is not a __global__ function that it defines"
            raise CompileError(message, log=message)
    if missed or (not expects_structs and _lacks_members(build, targets)):
        targets = [target._replace(with_members=True) for target in targets]
        targets = _with_overloads_apart(targets + [_target(each, declarations) for each in missed])
        try:
            build = builder(targets)
        except CompileError as error:
            remedy = (
                "define it outside any macro, with types that can be named at the end of the file"
            )
            raise _about_probe(error, request, "cannot find the signature of", remedy) from None
    kernels, signatures = [], _signatures(build, targets)
    for index, (target, parameters) in enumerate(zip(targets, signatures, strict=True)):
        symbol = build.lowered[index] if build.lowered else target.symbol or target.name
        kernels.append(KernelInfo(target.name, symbol, _named(target, parameters, declarations)))
    return build, kernels


@contextlib.contextmanager
def _unless_the_source_is_at_fault() -> Iterator[None]:
    """Suppresses a `CompileError` that the probe may have caused."""
    try:
        yield
    except CompileError as error:
        log = error.log or ""
        if "error: " in log and "<kernel " not in log and "<asyncrt>" not in log:
            raise


def _has_only_known_types(declaration: Declaration) -> bool:
    bases = (parse_type(split_parameter(text)[0]).base for text in declaration.parameters)
    return all(base == "void" or base in KNOWN for base in bases)


def _lacks_members(build: Build, targets: Sequence[Target]) -> bool:
    layouts = [each.layout for signature in _signatures(build, targets) for each in signature]
    return any(layout and not (layout.members or layout.dtype) for layout in layouts)


def _with_members_if_possible(builder: Builder, targets: Sequence[Target]) -> Build:
    """A few structs look plain but cannot be bound, and those must not stop a source compiling."""
    if targets:
        with _unless_the_source_is_at_fault():
            return builder(targets)
    return builder([target._replace(with_members=False) for target in targets])


def _build_instances(request: Request, builder: Builder, instances: list[Target]) -> Build:
    try:
        return builder(instances)
    except CompileError as error:
        if not _PROBE_ERROR.search(error.log or ""):
            raise
        failure = error
    builder([])  # a missing brace breaks the probe too, and is better reported without it
    remedy = 'name a __global__ template with its arguments, as in instantiate=["scale<float>"]'
    raise _about_probe(failure, request, "cannot instantiate", remedy)


def _about_probe(error: CompileError, request: Request, problem: str, remedy: str) -> CompileError:
    found = _PROBE_ERROR.search(error.log or "")
    if not found:
        return error
    message = f"{request.name}: {problem} {found[1] or 'a kernel'} ({found[2]}); {remedy}"
    return CompileError(message, log=error.log)


@functools.cache
def _probe_header(with_members: bool) -> str:
    folder = Path(__file__).parent / "include"
    lines = ["\n\n", line_directive("<asyncrt>"), (folder / "members.h").read_text()]
    for count in range(1, _MAX_MEMBERS + 2) if with_members else ():
        names = ",".join(f"asyncrt_{index}" for index in range(count))
        lines.append(f"ASYNCRT_MEMBER({count}, ({'{},' * (count - 1)}), {names})\n")
    return "".join([*lines, (folder / "probe.h").read_text()])


def _match(targets: list[Target], build: Build) -> tuple[list[Target], list[str]]:
    """The targets with their symbols, and the symbols of the kernels that are not among them."""
    symbols: Sequence[str | None] = build.lowered or _lower(targets, build.kernels)
    matched = [each._replace(symbol=symbol) for each, symbol in zip(targets, symbols, strict=True)]
    return matched, sorted(set(build.kernels).difference(symbols))


def _lower(targets: list[Target], kernels: Sequence[str]) -> list[str | None]:
    """Pairs targets with symbols by name, for a compiler that does not do so itself."""
    by_name = {demangle(symbol).name.replace(" ", ""): symbol for symbol in kernels}
    symbols = [by_name.pop(target.name.replace(" ", ""), None) for target in targets]
    # Typedefs and default arguments spell an instance another way, and C linkage drops namespaces.
    for index, target in enumerate(targets):
        if symbols[index] is None:
            stem = template_name(target.name)
            alike = (name for name in by_name if template_name(name) == stem)
            symbols[index] = by_name.pop(next(alike, stem.rpartition("::")[2]), None)
    return symbols


def _target(symbol: str, declarations: list[Declaration]) -> Target:
    name, parameters = demangle(symbol)
    if parameters is None:
        name = next((each.name for each in declarations if each.name.endswith(f"::{name}")), name)
        if any(each.name == symbol for each in declarations):
            name = symbol
    return Target(name, f"&::{name}", symbol)


def _with_overloads_apart(targets: list[Target]) -> list[Target]:
    counts = Counter(template_name(each.name) if "<" not in each.name else "" for each in targets)
    instances = {template_name(each.name) for each in targets if "<" in each.name}
    names = Counter(each.name for each in targets)
    result = []
    for target in targets:
        parameters = demangle(target.symbol or "").parameters
        shared = names[target.name] > 1 or (counts[target.name] and target.name in instances)
        if shared and parameters is not None:
            cast = f"static_cast<void (*)({', '.join(parameters)})>({target.expression})"
            target = target._replace(expression=cast)
            if names[target.name] > 1:
                target = target._replace(name=overload_name(target.name, parameters))
        result.append(target)
    return result


def overload_name(name: str, types: Iterable[str]) -> str:
    return f"{name}({', '.join(str(parse_type(each)) for each in types)})"


def _signatures(build: Build, targets: Sequence[Target]) -> list[list[ParameterInfo]]:
    comments = _commented_fields(build.assembly)
    return [
        _read(comments[index] if comments else _stored_fields(build.elf, index), target.name)
        for index, target in enumerate(targets)
    ]


def _commented_fields(assembly: bytes) -> dict[int, list[str]]:
    kernels: dict[int, list[str]] = {}
    fields: list[str] = []
    for comment in find_all(_COMMENT, assembly.decode(errors="replace")):
        kind, number, spelling = comment.groups()
        if kind == "kernel":
            fields = kernels[int(number)] = []
        else:
            fields.append(number or spelling)
    return kernels


def _stored_fields(file: Elf, index: int) -> list[str]:
    characters = file.content(f"{PREFIX}{index}")[4:]  # after their count
    return characters.decode(errors="replace").split("\t")[:-1]


def _read(fields: list[str], kernel: str) -> list[ParameterInfo]:
    parameters, offset, rest = [], 0, iter(fields)
    for first in rest:
        size, alignment, target_alignment = int(first), int(next(rest)), int(next(rest))
        type = parse_type(next(rest))
        _, layout, integer = _read_layout(rest)
        offset += -offset % alignment
        parameter = describe(type, offset, size, underlying=integer)
        if parameter.kind == "pointer":
            parameter = dataclasses.replace(parameter, alignment=target_alignment or 1)
        if parameter.kind in ("pointer", "struct") and parameter.dtype is None and layout.size:
            parameter = dataclasses.replace(parameter, layout=layout)
        parameters.append(parameter)
        offset += size
    check_argument_bytes(kernel, offset)
    return parameters


def _read_layout(fields: Iterator[str]) -> tuple[int, Layout, str | None]:
    """How many elements, the layout of one, and the integer type if that is an enumeration."""
    if not (total := int(next(fields))):
        return 0, Layout(0), None
    size, type, integer = int(next(fields)), parse_type(next(fields)), parse_type(next(fields)).base
    members = []
    for _ in range(int(next(fields))):
        offset = int(next(fields))
        members.append(Member(offset, *_read_layout(fields)[:2]))
    count = total // size
    if integer != "void":
        return count, Layout(size, "enum"), integer
    known = known_layout(type)
    return count, known if known and known.size == size else Layout(size, None, (*members,)), None


def check_argument_bytes(kernel: str, size: int) -> None:
    if size > MAX_ARGUMENT_BYTES:
        message = (
            f"the parameters of {kernel}() take {size} bytes, but the limit is "
            f"{MAX_ARGUMENT_BYTES}; pass large structs through a pointer"
        )
        raise CompileError(message, log=message)


def _named(
    target: Target, parameters: list[ParameterInfo], declarations: list[Declaration]
) -> tuple[ParameterInfo, ...]:
    """Adds the names from the definition that fits best, unless those that do so disagree."""
    stem = template_name(target.name)
    fits: dict[int, set[tuple[str | None, ...]]] = {}
    for each in declarations:
        if each.name == stem and len(each.parameters) == len(parameters):
            written = [split_parameter(text) for text in each.parameters]
            pairs = zip(written, parameters, strict=True)
            score = sum(str(parse_type(type)) == real.type for (type, _), real in pairs)
            fits.setdefault(score, set()).add(tuple(name for _, name in written))
    best = fits[max(fits)] if fits else set()
    if len(best) != 1:
        return tuple(parameters)
    pairs_ = zip(parameters, best.pop(), strict=True)
    return tuple(dataclasses.replace(parameter, name=name) for parameter, name in pairs_)
