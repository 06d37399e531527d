"""What a source's `<<< >>>` launches tell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .outline import Declaration
from .pruning import Pruner


def from_a_kernel(pruner: Pruner) -> str | None:
    """An error, if device code launches a kernel."""
    for each in pruner.declarations:
        if each.is_marked and each in pruner.reached:
            for _, at in _launches(pruner, each):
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
        for start, at in _launches(pruner, each):
            name = words[start]
            uses = (x for x in range(each.span.start + 1, start) if words[x] == name)
            is_local = any(_is_declared(words, use) for use in uses)
            if name.isidentifier() and not is_local and not pruner.declares(name):
                if words[start - 1] not in (".", "->"):
                    file, line = pruner.place(at)
                    return f"{file}:{line}: error: the kernel {name} is launched, but not declared"
    if not any(each.is_kernel for each in pruner.declarations):
        return "error: no kernel was found"
    return None


def _launches(pruner: Pruner, declaration: Declaration) -> Iterator[tuple[int, int]]:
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


def _is_declared(words: Sequence[str], at: int) -> bool:
    """As in `auto kernel =`, `Kernel kernel,` and `void (*kernel)(int)`."""
    before = words[at - 1]
    return before in ("*", "&&", ">") or (before.isidentifier() and before != "else")
