"""Compiles a pruned source, and prunes it again as the compiler's errors tell."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable

from ..._errors import CompileError
from ..image import Image, Request
from ..long_texts import find_all
from ..names import template_name
from ..request import line_directive
from . import collisions, frameworks, launches, libraries
from .flattening import Flat, Omission, flatten, given_macros
from .macros import TooLongError
from .outline import Declaration
from .pruning import Pruner
from .tokens import words

_MAX_SHOWN = 4000
_ERROR = re.compile(r"^(\S.*?):(\d+)(?::\d+)?: (?:\w+ )?error\b(.*)", re.MULTILINE)
_QUOTED = re.compile(r"""["'](?:\w*::)*(\w+)["']""")
_FAILED_ASSERTION = re.compile(r"static.assert(ion)? failed")
_RUNTIME_CALL = re.compile(r"""["']cuda[A-Z]""")
_HOST_MACROS = re.compile(r"(PYBIND11|TORCH|NB|C10|TEST|TYPED_TEST|BENCHMARK|REGISTER)(_\w+)?")


def without_host_code(
    request: Request, build: Callable[[Request], Image], failure: CompileError
) -> Image:
    """`failure` is that of the source as it stands."""
    try:
        moved = collisions.with_macros_after_the_prelude(request)
        flat = flatten(moved, build)
        attempts = flat and _Attempts(moved, flat)
    except (TooLongError, RecursionError):
        attempts = None
    if not attempts or not attempts.may_help():
        raise failure
    return attempts.run(build, failure)


class _Attempts:
    def __init__(self, request: Request, flat: Flat) -> None:
        self._request, self._flat = request, flat
        self._pruner = pruner = Pruner(flat.text, request)
        self._unknown = list(filter(_may_hold_kernels, flat.omissions))
        self._reasons: dict[Declaration, str] = {}  # why each was given up
        self._has_host_code = any(
            each.kind == "macro"
            or (pruner.is_host_function(each) and each not in pruner.reached)
            or (pruner.is_host_function(each) and any(launches.find(pruner, each)))
            for each in pruner.declarations
        )
        self._warnings = [_note(each, "warning") for each in flat.omissions if _is_odd(each)]
        named = set(map(template_name, request.instantiate))
        self._launched = [x for x in launches.instances(pruner) if template_name(x) not in named]
        pruner.wanted.update(word for each in self._launched for word in words(each))
        if self._unknown:  # a macro from there may stand for a kernel
            macros = (each for each in pruner.declarations if each.kind == "macro")
            pruner.required = {x for x in macros if not _HOST_MACROS.fullmatch(x.head[0])}
        pruner.choose()

    def may_help(self) -> bool:
        """With no host code, only kernels can need a header that is missing."""
        outline = self._pruner.outline
        if outline.unmatched is not None:  # the compiler's own errors will do, if it got that far
            return bool(self._flat.omissions) or not {"main", "<<<"}.isdisjoint(outline.words)
        return self._has_host_code or not self._unknown

    def run(self, build: Callable[[Request], Image], failure: CompileError) -> Image:
        pruner = self._pruner
        if (at := pruner.outline.unmatched) is not None:
            file, line = pruner.place(at)
            bracket = pruner.outline.words[at]
            raise self._explained(f'{file}:{line}: error: this "{bracket}" has no match')
        if self._unknown and (problem := launches.missing_kernel(pruner)):
            raise self._explained(problem)
        if problem := launches.unmarked_kernel(pruner):
            raise self._explained(problem)
        if any(libraries.is_a_framework(each.include.name) for each in self._flat.omissions):
            self._leave_out_pytorchs_kernels()
        is_changed = self._flat.omissions or self._flat.macros or self._implied_includes()
        error = None if is_changed or len(pruner.kept) < len(pruner.declarations) else failure
        while error is None or self._learn(error.log or ""):
            pruner.choose()
            try:
                image = build(self._pruned())
            except CompileError as raised:
                error = raised
            else:
                log = "\n".join([*self._warnings, image.log.replace(collisions.PREFIX, "")])
                return dataclasses.replace(image, log=log.strip())
        if problem := launches.from_a_kernel(pruner):
            raise self._explained(problem)
        raise self._explained(error.log or "", error)

    def _leave_out_pytorchs_kernels(self) -> None:
        """Unless they are asked for, as a plain kernel is when `instantiate` names nothing."""
        pruner, request = self._pruner, self._request
        because = "since it uses {}, and asyncrt does not have PyTorch's types".format
        for name in request.instantiate:
            if type := frameworks.type_among(pruner, words(name)):
                raise self._explained(f"error: {name} cannot be compiled, {because(type)}")
        unfit = frameworks.kernels_with_their_types(pruner)
        others = {
            x
            for each in pruner.declarations
            if each.body and each.is_kernel and each not in unfit
            for x in each.names
        }
        asked = {_own_name(each) for each in request.instantiate} - others
        for each, type in unfit.items():
            name, (file, line) = ", ".join(sorted(each.names)), pruner.place(each.span.start)
            error = f"{file}:{line}: error: {name} cannot be compiled, {because(type)}"
            if name in asked or not others:
                raise self._explained(error)
            if each.head[0] != "template" and not request.instantiate:
                raise self._explained(f"{error}; to leave it out, name another in instantiate=")
            self._warnings.append(f"{file}:{line}: warning: {name} was left out, {because(type)}")
            pruner.dropped.add(each)
        self._launched = [each for each in self._launched if _own_name(each) in others]

    def _implied_includes(self) -> str:
        undeclared = {name for name in self._pruner.names if not self._pruner.declares(name)}
        return (
            libraries.implied_includes(undeclared)
            if self._has_host_code or self._flat.omissions
            else ""
        )

    def _pruned(self) -> Request:
        pruner, request = self._pruner, self._request
        instances = (*request.instantiate, *self._launched)
        text = collisions.hiding(given_macros(request), self._implied_includes())
        text += f"{line_directive(request.name)}{pruner.render()}"
        text += collisions.ending(self._flat.macros, instances, set(pruner.renamed))
        return dataclasses.replace(request, text=text, instantiate=instances)

    def _learn(self, log: str) -> bool:
        """Whether the errors show anything to change."""
        pruner = self._pruner
        errors = list(find_all(_ERROR, log))
        unused = set(pruner.declarations) - pruner.kept - pruner.dropped
        absent = {name for each in unused for name in each.names} - pruner.wanted
        culprits = pruner.at({(each[1], int(each[2])) for each in errors})
        blamed: dict[Declaration, str] = {}
        clashes: dict[str, Declaration] = {}
        wanted = set()
        for error in errors:
            quoted, here = set(_QUOTED.findall(error[3])), culprits[error[1], int(error[2])]
            for each in here:
                for name in collisions.clashing_names(each, error[3]) - pruner.renamed.keys():
                    clashes.setdefault(name, each)
            for each in pruner.mentioning(quoted - {"std"}, here) or here:
                is_spare = self._has_host_code and each not in pruner.reached
                if quoted & absent and not (is_spare or pruner.is_host_function(each)):
                    wanted |= quoted & absent
                elif not _FAILED_ASSERTION.search(error[3]):
                    blamed.setdefault(each, error[0])
        if wanted or clashes:
            pruner.wanted |= wanted
            pruner.renamed |= {name: pruner.first_of(name, each) for name, each in clashes.items()}
            return True
        if [each for each, reason in blamed.items() if self._give_up(each, reason)]:
            return True
        places = {error[1] for error in errors}
        unnameable = [each for each in self._launched if f"<kernel {each}>" in places]
        for name in unnameable:  # such as one whose other arguments are deduced
            self._launched.remove(name)
            self._warnings.append(
                f"{self._request.name}: warning: {name} is launched, but cannot be compiled by "
                "that name; name it in instantiate=, with its namespace and all its arguments"
            )
        return bool(unnameable)

    def _give_up(self, each: Declaration, reason: str) -> bool:
        pruner = self._pruner
        if each in pruner.reached and pruner.promote(each):
            self._reasons.setdefault(each, reason)
            return True
        if each in pruner.roots or not (self._has_host_code or each.head[0] == "using"):
            return False
        if pruner.is_host_function(each):
            has_body = each.body and each not in pruner.stubbed and not each.scope
            # No device runs the destructor of a kernel's parameter, which often calls cudaFree.
            frees = "~" in each.head and not each.is_in_layout and _RUNTIME_CALL.search(reason)
            if has_body and not frees and (each in pruner.reached or each.parent):
                self._reasons.setdefault(each, reason)
                pruner.stubbed.add(each)
                return True
        elif each in pruner.reached and self._would_go_unnoticed(each):
            return False
        if each.parent and each.is_in_layout:
            return self._give_up(each.parent, reason)
        self._reasons.setdefault(each, reason)
        pruner.dropped.add(each)
        return True

    def _would_go_unnoticed(self, each: Declaration) -> bool:
        """Whether a kernel that needs this might still compile without it, but differently."""
        scopes = {name for name, after in itertools.pairwise(each.head) if after == "::"}
        if not scopes.isdisjoint(libraries.FRAMEWORK_NAMESPACES - self._pruner.namespaces):
            return False  # it is for a type that no kernel here can have, such as at::Half
        if each.is_implicit:
            return True
        if each.kind == "function":
            return not each.parent or not each.names.isdisjoint(self._pruner.names)
        if each.kind == "other":
            return each.head[0] not in ("using", "static_assert", "friend")
        users = [x for x in self._pruner.reached if x.names.isdisjoint(each.names)]
        if each.parent and not self._pruner.mentioning(each.names, users):
            return False  # such as a trait's `cudaDataType_t`, which its namesakes have too
        others = (x for x in self._pruner.kept if x is not each and x.kind == each.kind)
        namesakes = (x for x in others if x.names & each.names)
        is_forward = {"struct", "class", "union"}.intersection(each.head)
        return any(not is_forward or "{" in x.head for x in namesakes) or any(
            name in self._pruner.renamed for name in each.names
        )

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
        if error and not causes and not notes and not self._pruner.renamed:
            return error
        errors = "\n".join([*dict.fromkeys(causes), log]).replace(collisions.PREFIX, "")
        shown = errors[:_MAX_SHOWN] + "\n... (the rest is in .log)" * (len(errors) > _MAX_SHOWN)
        message = "\n".join([f"{self._request.name} does not compile:", shown, *notes[:20]])
        return CompileError(message, log="\n".join([errors, *notes]))


def _own_name(instance: str) -> str:
    return template_name(instance).rpartition("::")[2]


def _is_odd(omission: Omission) -> bool:
    return omission.include.is_a_macro or not libraries.is_known(omission.include.name)


def _may_hold_kernels(omission: Omission) -> bool:
    """A header that fails is a library's, unless a macro hid that it is the user's."""
    return omission.include.is_a_macro or (_is_odd(omission) and not omission.error)


def _note(omission: Omission, severity: str) -> str:
    _, spelling, place = omission.include
    if omission.error:
        why = f"it does not compile as device code ({omission.error})"
    elif not _is_odd(omission):
        why = "it is for host code"
    else:
        why = "it was not found; if a kernel needs it, add its folder to include_dirs="
    return f"{place}: {severity}: {spelling} was left out, since {why}"
