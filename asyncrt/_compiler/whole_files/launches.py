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
    for name, at in _launched_by_name(pruner):
        if not pruner.declares(name):
            file, line = pruner.place(at)
            return f"{file}:{line}: error: the kernel {name} is launched, but not declared"
    if not any(each.is_kernel for each in pruner.declarations):
        return "error: no kernel was found"
    return None


def unmarked_kernel(pruner: Pruner) -> str | None:
    """An error, if a function is launched that would be taken for host code and left out."""
    for name, at in _launched_by_name(pruner):
        alike = pruner.named(name)
        is_qualified = pruner.outline.words[at - 1] == "::"
        if (
            alike
            and not is_qualified
            and all(x.kind == "function" and not x.is_kernel for x in alike)
        ):
            file, line = pruner.place(alike[0].span.start)
            return f"{file}:{line}: error: {name} is launched, but is not declared __global__"
    return None


def instances(pruner: Pruner) -> list[str]:
    """The templates that are launched with arguments that mean the same outside the function."""
    words, found = pruner.outline.words, []
    for each, local, start, at in _launches(pruner):
        kernels = [x for x in pruner.named(words[start]) if x.is_kernel and x.body]
        if start + 1 == at or not kernels or not local.isdisjoint(words[start + 1 : at]):
            continue
        here, written = (each.parent or each).namespaces, _qualifiers(words, start)
        scope = _scope_of(kernels, here, written, otherwise=kernels[-1].namespaces)
        arguments = [
            _scope_of(pruner.named(words[x]), here) * (words[x - 1] != "::") + words[x]
            for x in range(start + 1, at)
        ]
        found.append(scope + _spelled([words[start], *arguments]))
    return list(dict.fromkeys(found))


def _launches(pruner: Pruner) -> Iterator[tuple[Declaration, set[str], int, int]]:
    """As `find`, after the function that launches and its local names."""
    outline = pruner.outline
    for each in pruner.declarations:
        if found := list(find(pruner, each)):
            local = {outline.words[x] for x in (each.parent or each).span if outline.is_declared(x)}
            local = set(filter(str.isidentifier, local)) - _KEYWORDS
            yield from ((each, local, start, at) for start, at in found)


def _launched_by_name(pruner: Pruner) -> Iterator[tuple[str, int]]:
    """Rather than through a pointer."""
    words = pruner.outline.words
    for each, local, start, _ in _launches(pruner):
        name = words[start]
        is_local = name in local or name in set(each.head) - each.names
        if name.isidentifier() and not is_local and words[start - 1] not in (".", "->"):
            yield name, start


def _qualifiers(words: Sequence[str], at: int) -> tuple[str, ...]:
    """The `a` and `b` of `a::b::name`."""
    start = at
    while start > 1 and words[start - 1] == "::" and words[start - 2].isidentifier():
        start -= 2
    return tuple(words[start:at:2])


def _scope_of(
    candidates: Sequence[Declaration],
    here: tuple[str, ...],
    written: tuple[str, ...] = (),
    otherwise: tuple[str, ...] = (),
) -> str:
    """The "a::b::" of the one that is found first, from the namespace `here` outwards."""
    scopes = {each.namespaces for each in candidates}
    tried = (here[:depth] + written for depth in range(len(here), -1, -1))
    return "".join(f"{name}::" for name in next(filter(scopes.__contains__, tried), otherwise))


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
        is_launch = words[at] == "<<<" or words[at : at + 2] == ["<<", "<"]  # as editors space it
        if is_launch and words[at - 1] != "operator":
            start, depth = at - 1, 0
            while start > declaration.span.start:
                depth += {">": 1, ">>": 2, "<": -1}.get(words[start], 0)
                if depth <= 0 and words[start] != "<":
                    break
                start -= 1
            yield start, at
