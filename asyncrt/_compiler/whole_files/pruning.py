"""Chooses the declarations that device code needs, and blanks the rest.

The choice is by name, so it may keep too much, or miss a use. The compiler's errors correct both.
A wrong choice must never change what a kernel does, so a function that fails loses its body first,
which leaves overloads as they were, and nothing that a kernel may use unnamed is given up.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..image import Request
from .collisions import PREFIX, every_macro, other_overloads
from .lines import Lines, Place
from .macros import Word, expand
from .outline import Declaration, Outline
from .tokens import Directive, blanked, scan, words

_LOOP_PRAGMAS = {"unroll", "nounroll", "omp", "GCC", "clang", "ivdep"}


class _Uses(NamedTuple):
    names: set[str]
    values: set[str]  # those that are neither members nor local
    methods: set[str]  # those that are called
    calls: set[str]  # likewise, but not on an object


class Pruner:
    def __init__(self, text: str, request: Request) -> None:
        self._text = text
        macros = "".join(f"#define {macro} {value}\n" for macro, value in every_macro(request))
        parts = list(scan(text))
        self._directives = [each for each in parts if isinstance(each, Directive)]
        self._words = list(expand(itertools.chain(scan(macros), parts)))
        self.outline = Outline([word.text for word in self._words])
        self.declarations = list(_with_members(self.outline.declarations))
        self._by_name: dict[str, list[Declaration]] = defaultdict(list)
        for each in self.declarations:
            for name in each.names:
                self._by_name[name].append(each)
        self._types = {name for x in self.declarations if x.kind == "type" for name in x.names}
        self._kernels = {name for x in self.declarations if x.is_kernel for name in x.names}
        self._aliases = {name for x in self.declarations if _is_alias(x) for name in x.names}
        self.namespaces = {name for each in self.declarations for name in each.namespaces}
        self._lines = Lines(text, self._directives)
        self.wanted = {word for each in request.instantiate for word in words(each)}
        self.required: set[Declaration] = set()  # never given up
        self.stubbed: set[Declaration] = set()
        self._promoted: set[Declaration] = set()
        self.dropped: set[Declaration] = set()
        self.renamed: dict[str, Declaration] = {}  # each name, from that declaration on
        self.choose()

    def choose(self) -> None:
        roots = [
            each
            for each in self.declarations
            if self._holds_a_kernel(each)
            or (each.is_marked and each.kind != "function" and not each.parent)
        ]
        self.roots = {*roots, *self.required}
        self.reached, _ = self._reach(self.roots)
        # Device code stays even if no kernel names it, since a library may find it by itself.
        extras = (x for x in self.declarations if x.is_marked or x.kind in ("other", "macro"))
        # So does a trait for an alias, since kernels may know that type by another name.
        traits = (x for x in self.declarations if x.is_implicit and x.kind == "type")
        spare = [*extras, *(x for x in traits if not self._aliases.isdisjoint(x.head))]
        self.kept, self.names = self._reach([*self.roots, *(x for x in spare if not x.parent)])

    def promote(self, each: Declaration) -> bool:
        """Makes it `constexpr`. Unlike nvcc, NVRTC computes no `const float` from another."""
        type = itertools.takewhile("=".__ne__, each.head)
        is_plain = each.kind == "constant" and {"constexpr", "*"}.isdisjoint(type)
        if not is_plain or each.is_marked or each in self._promoted:
            return False
        self._promoted.add(each)
        for at in self.own_words(each):
            for other in self._by_name.get(self.outline.words[at], ()):
                self.promote(other)
        return True

    def declares(self, name: str) -> bool:
        return name in self._by_name

    def named(self, name: str) -> list[Declaration]:
        return [each for each in self._by_name.get(name, ()) if not each.parent]

    def first_of(self, name: str, like: Declaration) -> Declaration:
        alike = (x for x in self._by_name[name] if x.kind == like.kind and not x.parent)
        return next(each for each in alike if each in self.kept)

    def is_host_function(self, declaration: Declaration) -> bool:
        if declaration.kind != "function" or declaration.is_marked:
            return False
        return "constexpr" not in declaration.head

    def own_words(self, declaration: Declaration) -> Iterator[int]:
        """Without those of its members, or of a body that it has lost."""
        at, end = declaration.span.start, declaration.span.stop
        for member in declaration.members:
            yield from range(at, member.span.start)
            at = member.span.stop
        yield from range(at, declaration.body or end if declaration in self.stubbed else end)

    def place(self, word: int) -> Place:
        return self._lines.place(self._words[word].origin[0].start)

    def at(self, places: set[Place]) -> dict[Place, list[Declaration]]:
        """The kept declarations that have words on each of these lines."""
        found: dict[Place, list[Declaration]] = {place: [] for place in places}
        for each in filter(self.kept.__contains__, self.declarations):
            uses = {id(x): x for x in (self._words[at].origin for at in self.own_words(each))}
            starts = (token.start for use in uses.values() for token in use)
            for place in places.intersection(map(self._lines.place, starts)):
                found[place].append(each)
        return found

    def mentioning(self, names: set[str], declarations: list[Declaration]) -> list[Declaration]:
        texts = self.outline.words
        return [x for x in declarations if any(texts[at] in names for at in self.own_words(x))]

    def render(self) -> str:
        texts: list[str | None] = [word.text for word in self._words]
        for each in self._promoted:
            texts[self.outline.words.index("const", each.span.start)] = "constexpr"
        for name, each in self.renamed.items():
            for at in self._uses(name, each):
                texts[at] = PREFIX + name
            if each.kind == "function":
                texts[each.span.start] = f"{other_overloads(name)} {texts[each.span.start]}"
        edits: list[tuple[int, int, str]] = []
        starts = [each.start for each in self._directives]
        for each in self.declarations:
            if each not in self.kept or each in self.stubbed:
                first = each.body if each in self.kept and each.body else each.span.start
                texts[first : each.span.stop] = [None] * (each.span.stop - first)
                texts[first] = ";" if each in self.kept else None
                ends = (self._words[at].origin[0].start for at in (first, each.span.stop - 1))
                inside = self._directives[slice(*(bisect.bisect(starts, at) for at in ends))]
                edits += [(x.start, x.end, "") for x in inside if _is_for_a_loop(x)]
        pairs = zip(self._words, texts, strict=True)
        for _, group in itertools.groupby(pairs, lambda pair: id(pair[0].origin)):
            edits += _edits(list(group))
        pieces, at = [], 0
        for start, end, new in sorted(set(edits)):
            old = blanked(self._text[start:end])
            pieces += [self._text[at:start], new, old[1:] if new and old else old]
            at = end
        return "".join([*pieces, self._text[at:]])

    def _holds_a_kernel(self, each: Declaration) -> bool:
        """Also within braces that an unknown macro has kept from being read as a namespace's."""
        inside = () if each.body else each.span
        return each.is_kernel or any(self.outline.words[at] == "__global__" for at in inside)

    def _uses(self, name: str, declaration: Declaration) -> Iterator[int]:
        """The words that mean this declaration, rather than a member or `std::name`."""
        texts, is_function = self.outline.words, declaration.kind == "function"
        calls = ("(", "<") if declaration.head[0] == "template" else ("(",)
        for each in self.outline.declarations:
            is_its_own = any(name in member.names for member in each.members)
            if each.span.start < declaration.span.start or is_its_own:
                continue
            for at in (at for at in each.span if texts[at] == name):
                if texts[at - 1] == "::" and texts[at - 2] == "std":
                    continue
                if not is_function or (not self._is_member(at) and texts[at + 1] in calls):
                    yield at

    def _is_member(self, at: int) -> bool:
        """Of an object, a class or someone else's namespace."""
        scope, before = self.outline.words[at - 2], self.outline.words[at - 1]
        if before != "::":
            return before in (".", "->")
        is_named = scope.isidentifier() and scope not in ("return", "else")
        return scope in (">", ">>") or (is_named and scope not in self.namespaces)

    def _reach(self, roots: Iterable[Declaration]) -> tuple[set[Declaration], set[str]]:
        found: set[Declaration] = set()
        uses = _Uses(*(set(self.wanted) for _ in _Uses._fields))
        new, waiting = set(roots) - self.dropped, set(self.declarations) - self.dropped
        while new:
            found |= new
            waiting -= new
            for each in new:
                self._add_uses(each, uses)
            new = {each for each in waiting if self._is_needed(each, found, uses)}
        return found, uses.names

    def _add_uses(self, each: Declaration, uses: _Uses) -> None:
        texts, is_function = self.outline.words, each.kind == "function"
        # Declaring a function is no use of the others of its name.
        is_plain = is_function and not (each.is_implicit or each.scope)
        head = range(each.span.start, each.body or each.span.stop) if is_plain else ()
        names, local = set(), set()
        for at in self.own_words(each):
            name = texts[at]
            if not name.isidentifier() or (at in head and name in each.names):
                continue
            is_member = self._is_member(at)
            if texts[at + 1 : at + 2] in (["("], ["<"]):
                uses.methods.add(name)
                uses.calls.update([] if is_member else [name])
            uses.names.add(name)
            names.update([] if texts[at - 1] in (".", "->") else [name])
            local.update([name] if is_function and self.outline.is_declared(at) else [])
        uses.values.update(names - local)

    def _is_needed(self, each: Declaration, found: set[Declaration], uses: _Uses) -> bool:
        is_for_the_host = self.is_host_function(each)
        if is_for_the_host and "__host__" in each.head and not (each.parent and each.is_in_layout):
            return False
        if each.kind == "variable" and not (each.is_marked or each.members):  # the host's
            return not each.names.isdisjoint(self.wanted)
        if each.parent:
            is_special = each.is_implicit or not each.names.isdisjoint(each.parent.names)
            is_plain = is_for_the_host and not (is_special or each.is_in_layout)
            return each.parent in found and not (is_plain and each.names.isdisjoint(uses.methods))
        if is_for_the_host and not each.names.isdisjoint(self._kernels):
            return False  # it launches its namesake, whose address it would make ambiguous
        if each.scope in self._types:
            is_special = each.is_implicit or each.scope in each.names
            return each.scope in uses.names and (is_special or bool(each.names & uses.names))
        if each.is_implicit:
            types = self._types.intersection(each.head)
            return not types or not types.isdisjoint(uses.names)
        if each.kind == "constant":
            return not each.names.isdisjoint(uses.values)
        return not each.names.isdisjoint(uses.calls if is_for_the_host else uses.names)


def _with_members(declarations: Iterable[Declaration]) -> Iterator[Declaration]:
    for each in declarations:
        yield each
        yield from _with_members(each.members)


def _is_alias(each: Declaration) -> bool:
    return each.kind == "type" and not {"typedef", "using"}.isdisjoint(each.head)


def _is_for_a_loop(directive: Directive) -> bool:
    first = directive.tokens[0].text if directive.tokens else ""
    return directive.name == "pragma" and first in _LOOP_PRAGMAS


def _edits(group: list[tuple[Word, str | None]]) -> list[tuple[int, int, str]]:
    """For one token, or one use of a macro, of which some words may have gone."""
    if all(word.text == text for word, text in group):
        return []
    first, *rest = group[0][0].origin
    new = " ".join(text for _, text in group if text)
    return [(first.start, first.end, new), *((each.start, each.end, "") for each in rest)]
