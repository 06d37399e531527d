"""Finds the kernels that use PyTorch's own types, whose headers are never read."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from .libraries import FRAMEWORK_NAMESPACES
from .outline import Declaration
from .pruning import Pruner

_UNQUALIFIED = re.compile(r"(Generic)?PackedTensorAccessor(32|64)?")  # after `using namespace at`


def type_among(pruner: Pruner, words: Sequence[str]) -> str | None:
    for at, word in enumerate(words):
        if pruner.declares(word) or word in pruner.namespaces:
            continue
        if at > 1 and words[at - 1] == "::" and words[at - 2] in FRAMEWORK_NAMESPACES:
            return "".join(words[at - 2 : at + 1])
        if _UNQUALIFIED.fullmatch(word):
            return word
    return None


def kernels_with_their_types(pruner: Pruner) -> dict[Declaration, str]:
    """Each with one such type, which it may use by way of an alias, a struct or a function."""
    users: dict[str, list[Declaration]] = defaultdict(list)
    sound: dict[str, set[Declaration]] = defaultdict(set)  # the definitions that may yet compile
    pending = []
    for each in pruner.outline.declarations:
        words = [pruner.outline.words[at] for at in pruner.own_words(each)]
        for word in set(words):
            users[word].append(each)
        for name in each.names if each.body or each.kind != "function" else ():
            sound[name].add(each)
        if type := type_among(pruner, words):
            pending.append((each, type))
    found: dict[Declaration, str] = {}
    while pending:
        each, type = pending.pop()
        if each not in found and (each.is_marked or each.kind == "type"):
            found[each] = type
            for name in each.names:
                sound[name].discard(each)
                pending += [] if sound[name] else [(user, type) for user in users.pop(name, ())]
    return {each: found[each] for each in pruner.declarations if each in found and each.is_kernel}
