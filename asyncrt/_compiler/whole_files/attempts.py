"""Compiles a pruned source, and prunes it again as the compiler's errors tell."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import TypeVar

from ..._errors import CompileError
from .. import headers
from ..image import Request
from ..long_texts import find_all
from ..request import line_directive
from . import launches, libraries
from .flattening import Flat, Omission, flatten
from .macros import TooLongError
from .outline import Declaration
from .pruning import Pruner, is_virtual
from .tokens import words

_MAX_SHOWN = 4000
_ERROR = re.compile(r"^(\S.*?):(\d+)(?::\d+)?: (?:\w+ )?error\b(.*)", re.MULTILINE)
_QUOTED = re.compile(r"""["'](?:\w*::)*(\w+)["']""")
_FAILED_ASSERTION = re.compile(r"static.assert(ion)? failed")
_HOST_MACROS = re.compile(r"(PYBIND11|TORCH|NB|C10|TEST|TYPED_TEST|BENCHMARK|REGISTER)(_\w+)?")

_Result = TypeVar("_Result")


def without_host_code(
    request: Request, build: Callable[[Request], _Result], failure: CompileError
) -> tuple[_Result, str]:
    """`failure` is that of the source as it stands."""
    try:
        flat = flatten(request, build)
        attempts = flat and _Attempts(request, flat)
    except (TooLongError, RecursionError):
        attempts = None
    if not attempts or not attempts.may_help():
        raise failure
    return attempts.run(build, failure)


class _Attempts:
    def __init__(self, request: Request, flat: Flat) -> None:
        self._request, self._flat = request, flat
        self._pruner = pruner = Pruner(flat.text, request)
        self._unknown = [x for x in flat.omissions if not libraries.is_for_the_host(x.include.name)]
        self._reasons: dict[Declaration, str] = {}  # why each was given up
        self._has_host_code = any(
            (pruner.is_host_function(each) and each not in pruner.reached) or each.kind == "macro"
            for each in pruner.declarations
        )
        if self._unknown:  # a macro from there may stand for a kernel
            macros = (each for each in pruner.declarations if each.kind == "macro")
            pruner.required = {x for x in macros if not _HOST_MACROS.fullmatch(x.head[0])}
            pruner.choose()

    def may_help(self) -> bool:
        """With no host code, only kernels can need a header that is missing."""
        return self._pruner.outline.is_balanced and (self._has_host_code or not self._unknown)

    def run(
        self, build: Callable[[Request], _Result], failure: CompileError
    ) -> tuple[_Result, str]:
        pruner, notes = self._pruner, [_note(x, "warning") for x in self._unknown]
        if self._unknown and (problem := launches.missing_kernel(pruner)):
            raise self._explained(problem)
        is_unchanged = pruner.kept.issuperset(pruner.declarations) and not self._flat.omissions
        error = failure if is_unchanged and not self._flat.macros else None
        while True:
            if error is None:
                try:
                    return build(self._pruned()), "\n".join(notes)
                except CompileError as raised:
                    error = raised
            if not self._learn(error.log or ""):
                break
            pruner.choose()
            error = None
        if problem := launches.from_a_kernel(pruner):
            raise self._explained(problem)
        raise self._explained(error.log or "", error)

    def _pruned(self) -> Request:
        pruner, macros = self._pruner, self._flat.macros
        implied = libraries.implied_includes({x for x in pruner.names if not pruner.declares(x)})
        text = libraries.hiding(macros, implied) if implied else ""
        text += f"{line_directive(self._request.name)}{pruner.render()}"
        return dataclasses.replace(self._request, text=text)

    def _learn(self, log: str) -> bool:
        """Whether the errors show anything to change."""
        pruner = self._pruner
        errors = list(find_all(_ERROR, log))
        unused = (x for x in pruner.declarations if x not in pruner.kept | pruner.dropped)
        absent = {name for each in unused for name in each.names} - pruner.wanted
        culprits = pruner.at({(each[1], int(each[2])) for each in errors})
        blamed: dict[Declaration, str] = {}
        wanted = set()
        for error in errors:
            for each in culprits[error[1], int(error[2])]:
                named = absent.intersection(_QUOTED.findall(error[3]))
                if named and not pruner.is_host_function(each):
                    wanted |= named
                elif not _FAILED_ASSERTION.search(error[3]):
                    blamed.setdefault(each, error[0])
        if wanted:
            pruner.wanted |= wanted
            return True
        if clashes := [each for each in blamed if self._clashes(each)]:
            pruner.renamed |= {each: each.names & _prelude_names() for each in clashes}
            return True
        return any([self._give_up(each, reason) for each, reason in blamed.items()])  # noqa: C419

    def _clashes(self, each: Declaration) -> bool:
        if each.kind not in ("type", "constant") or each.parent or each.is_marked:
            return False
        return each not in self._pruner.renamed and not each.names.isdisjoint(_prelude_names())

    def _give_up(self, each: Declaration, reason: str) -> bool:
        pruner = self._pruner
        is_reached = each in pruner.reached
        if each in pruner.roots or not self._has_host_code:
            return False
        if pruner.is_host_function(each):
            if is_reached and each.body and each not in pruner.stubbed and not each.is_qualified:
                self._reasons.setdefault(each, reason)
                pruner.stubbed.add(each)
                return True
            if each.parent and is_virtual(each):  # which is part of the layout
                return self._give_up(each.parent, reason)
        elif is_reached and each.parent and each.kind == "function":
            if each.is_implicit or not each.names.isdisjoint(pruner.names):
                return False
        elif each.parent and each.kind != "function":
            return self._give_up(each.parent, reason)
        elif is_reached and (each.kind == "function" or each.is_implicit or each.is_marked):
            return False
        elif is_reached and each.kind == "other" and each.head[0] not in ("using", "static_assert"):
            return False
        elif is_reached and (each in pruner.renamed or self._has_namesake(each)):
            return False
        self._reasons.setdefault(each, reason)
        pruner.dropped.add(each)
        return True

    def _has_namesake(self, each: Declaration) -> bool:
        """Which a kernel would silently get in its place."""
        others = (x for x in self._pruner.kept if x is not each and x.kind == each.kind)
        return any(x.names & each.names and "{" in x.head + each.head[:0] for x in others)

    def _explained(self, log: str, error: CompileError | None = None) -> CompileError:
        """With the first errors of what was given up, where a kernel turns out to need it."""
        causes: list[str] = []
        for each, reason in reversed(self._reasons.items()):
            if any(name in text for name in each.names for text in (log, *causes)):
                causes.insert(0, reason)
        omissions = sorted(self._flat.omissions, key=lambda each: each not in self._unknown)
        notes = [_note(each, "note") for each in omissions]
        if error and not str(error).startswith(f"{self._request.name} does not compile"):
            return error
        if error and not causes and not notes:
            return error
        errors = "\n".join([*dict.fromkeys(causes), log])
        shown = errors[:_MAX_SHOWN] + "\n... (the rest is in .log)" * (len(errors) > _MAX_SHOWN)
        message = "\n".join([f"{self._request.name} does not compile:", shown, *notes[:20]])
        return CompileError(message, log="\n".join([errors, *notes]))


def _note(omission: Omission, severity: str) -> str:
    name, spelling, place = omission.include
    if omission.error:
        why = f"it does not compile as device code ({omission.error})"
    elif libraries.is_for_the_host(name):
        why = "it is for host code"
    else:
        why = "it was not found; if a kernel needs it, add its folder to include_dirs="
    return f"{place}: {severity}: {spelling} was left out, since {why}"


@functools.cache
def _prelude_names() -> set[str]:
    """Has every type and constant that the prelude gives and NVRTC does not."""
    return set(words((headers.PACKAGE / "include/asyncrt/portable.h").read_text()))
