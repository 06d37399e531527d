"""What a source's `<<< >>>` launches tell."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from .outline import Declaration
from .pruning import Pruner

_KEYWORDS = {
    *("bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double"),
    *("const", "volatile", "true", "false", "sizeof"),
}


def from_a_kernel(pruner: Pruner) -> str | None:
    """An error, if device code launches a kernel."""
    for each in pruner.declarations:
        if each.is_marked and each in pruner.reached:
            for _, at in find(pruner, each):
                file, line = pruner.place(at)
                return (
                    f"{file}:{line}: error: asyncrt does not support launches from a kernel "
                    "(dynamic parallelism); launch both kernels from Python"
                )
    return None


def missing_kernel(pruner: Pruner) -> str | None:
    """An error, if the source has no kernel, or launches one that it does not declare."""
    words = pruner.outline.words
    for each in pruner.declarations:
        for start, at in find(pruner, each):
            name = words[start]
            uses = (x for x in range(each.span.start + 1, start) if words[x] == name)
            is_local = any(pruner.outline.is_declared(use) for use in uses)
            is_local |= words[start - 1] in (".", "->")
            if name.isidentifier() and not is_local and not pruner.declares(name):
                file, line = pruner.place(at)
                return f"{file}:{line}: error: the kernel {name} is launched, but not declared"
    if not any(each.is_kernel for each in pruner.declarations):
        return "error: no kernel was found"
    return None


def instances(pruner: Pruner) -> list[str]:
    """The templates that are launched with arguments that mean the same outside the function."""
    words = pruner.outline.words
    kernels = {name: x for x in pruner.declarations if x.is_kernel and x.body for name in x.names}
    found = []
    for each in pruner.declarations:
        for start, at in find(pruner, each):
            if start + 1 == at or words[start] not in kernels:
                continue
            owner = each.parent or each
            used = {x for x in words[start + 1 : at] if x.isidentifier()} - _KEYWORDS
            if not any(words[x] in used and pruner.outline.is_declared(x) for x in owner.span):
                scope = "".join(f"{name}::" for name in kernels[words[start]].namespaces)
                found.append(scope + _spelled(words[start:at]))
    return list(dict.fromkeys(found))


def _spelled(words: Sequence[str]) -> str:
    """Without the brackets that macros put around their arguments."""
    words = list(words)
    for at in reversed(range(1, len(words) - 2)):
        is_bracketed = words[at : at + 3 : 2] == ["(", ")"] and not words[at - 1].isidentifier()
        if is_bracketed and words[at + 1][0].isdigit():
            words[at : at + 3] = [words[at + 1]]
    text = words[0]
    for before, word in itertools.pairwise(words):
        is_apart = before == "," or (before.isidentifier() and word[0].isalnum())
        text += " " * is_apart + word
    return text


def find(pruner: Pruner, declaration: Declaration) -> Iterator[tuple[int, int]]:
    """Where each kernel's name is, and its `<<<`."""
    words = pruner.outline.words
    for at in pruner.own_words(declaration):
        if words[at] == "<<<" and words[at - 1] != "operator":
            start, depth = at - 1, 0
            while start > declaration.span.start:
                depth += {">": 1, ">>": 2, "<": -1}.get(words[start], 0)
                if depth <= 0 and words[start] != "<":
                    break
                start -= 1
            yield start, at
