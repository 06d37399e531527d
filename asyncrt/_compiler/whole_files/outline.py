"""Lists the declarations of a flattened source, with the names that each declares and uses.

Brackets tell where a declaration ends. Each is then parsed on its own, by tree-sitter and without
its body, so that syntax which the parser does not know cannot spoil the others.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import tree_sitter
import tree_sitter_cuda
from tree_sitter import Node

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_MARKS = {"__global__", "__device__", "__constant__", "__shared__", "__managed__"}
_NOISE = {"__host__", "__forceinline__", "__noinline__", "__inline__", "__grid_constant__", *_MARKS}
_ATTRIBUTES = {
    *("__attribute__", "__declspec", "alignas", "__align__", "__builtin_align__", "_Pragma"),
    *("__launch_bounds__", "__maxnreg__", "__cluster_dims__", "__block_size__"),
}
_AFTER_A_NAME = {"=", ",", ";", ")", "(", "{", "[", ">", ":"}
_BEFORE_A_VALUE = {"else", "return", "case", "const", "sizeof", "do", "and", "or", "not"}
_OPENERS = {"namespace", "inline", "extern"}
_CLASSES = {"struct_specifier", "class_specifier", "union_specifier"}
_NAMES = {"identifier", "field_identifier", "type_identifier", "namespace_identifier"}
_WRAPPERS = {"template_declaration", "linkage_specification", "friend_declaration"}

# "other" is a using-directive, a static_assert, or what could not be parsed.
Kind = Literal["function", "variable", "constant", "type", "macro", "other"]


@dataclasses.dataclass(eq=False)
class Declaration:
    span: range  # of words
    parent: Declaration | None  # the class that it is a member of
    namespaces: tuple[str, ...]
    kind: Kind = "other"
    names: set[str] = dataclasses.field(default_factory=set)
    head: list[str] = dataclasses.field(default_factory=list)  # its words, without what braces hold
    body: int | None = None  # where a function's initialisers or braces start
    members: list[Declaration] = dataclasses.field(default_factory=list)  # but not plain fields
    is_implicit: bool = False  # used without being named, as operators and specialisations are
    scope: str | None = None  # the `A` of `void A::f() {}`

    @functools.cached_property
    def is_kernel(self) -> bool:
        return "__global__" in self.head

    @functools.cached_property
    def is_marked(self) -> bool:
        return not _MARKS.isdisjoint(self.head)

    @property
    def is_in_layout(self) -> bool:
        """Whether its class would be laid out differently without it."""
        if self.kind == "function":
            return not {"virtual", "override", "final"}.isdisjoint(self.head)
        is_a_type = bool(self.names) and self.kind == "type" and self.head[-2:] == ["{", ";"]
        return not is_a_type and {"static", "typedef", "using", "friend"}.isdisjoint(self.head)


class Outline:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self._parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))
        self._closers: dict[int, int] = {}
        opened: list[int] = []
        unmatched: list[int] = []
        for at, word in enumerate(words):
            if word in _CLOSERS:
                opened.append(at)
            elif word in (")", "]", "}"):
                if opened and _CLOSERS[words[opened[-1]]] == word:
                    self._closers[opened.pop()] = at
                else:
                    unmatched += opened[-1:] if word == "}" and opened else [at]
        self.unmatched = next(iter(unmatched or opened[-1:]), None)  # the first such bracket
        self.declarations = list(self._scope(0, len(words), None)) if self.unmatched is None else []

    def after(self, at: int) -> int:
        """The next word, past any brackets that open here."""
        return self._closers.get(at, at) + 1

    def is_declared(self, at: int) -> bool:
        """Whether this word looks like a new local name, as in `int n,` and `void (*f)(int)`."""
        earlier, before, _, following = (*self.words[max(at - 2, 0) : at + 2], "", "", "")[:4]
        if before in ("*", "&", "&&", ">"):  # and not a product or a comparison
            return following == "=" or (earlier, following) == ("(", ")")
        if before in ("{", ","):
            return following == "="
        return (
            before.isidentifier() and before not in _BEFORE_A_VALUE and following in _AFTER_A_NAME
        )

    def _scope(
        self, at: int, end: int, parent: Declaration | None, namespaces: tuple[str, ...] = ()
    ) -> Iterator[Declaration]:
        words = self.words
        while at < end:
            if words[at] == ";" or (parent and words[at] in ("public", "protected", "private")):
                at += 1 + (words[at] != ";")
                continue
            if words[at] == "_Pragma":  # which stays, whatever becomes of the next declaration
                at = self.after(at + 1)
                continue
            start, has_parameters = at, False
            while at < end and words[at] != ";":
                if words[at] == "{" and self._opens_scope(start, at):
                    names = [x for x in words[start:at] if x.isidentifier() and x not in _OPENERS]
                    yield from self._scope(at + 1, self._closers[at], None, (*namespaces, *names))
                    start = at = self.after(at)
                    break
                has_parameters |= words[at] == "(" and words[at - 1] not in _ATTRIBUTES
                is_body, at = words[at] == "{" and has_parameters, self.after(at)
                if is_body and (at == end or words[at] not in (";", ",", "(", "{", ".", "catch")):
                    break
            else:
                at = min(at + 1, end)
            if start < at:
                yield self._described(Declaration(range(start, at), parent, namespaces))

    def _opens_scope(self, start: int, brace: int) -> bool:
        first = self.words[start : min(brace, start + 2)]
        return "namespace" in first or (brace == start + 2 and first[1] in ('"C"', '"C++"'))

    def _described(self, result: Declaration) -> Declaration:
        span, parent = result.span, result.parent
        places: dict[int, int] = {}  # of words, by their offsets in `text`
        text, at = bytearray(), span.start
        while at < span.stop:
            word = self.words[at]
            result.head.append(word)
            if word in _ATTRIBUTES and at + 1 < span.stop:
                at = self.after(at + 1)
                continue
            if word not in _NOISE:
                places[len(text)] = at
                is_joined = word in ("(", "[")  # the parser takes `operator()` only as one word
                text += b"{ } " if word == "{" else word.encode() + b" " * (not is_joined)
            at = self.after(at) if word == "{" else at + 1
        root = self._parser.parse(
            bytes(b"struct _ { " + text + b"};" if parent else text)
        ).root_node
        offset = len(b"struct _ { ") if parent else 0
        nodes = root.named_children
        if parent and nodes and (body := nodes[0].child_by_field_name("body")):
            nodes = body.named_children
        for node in nodes:
            self._read(node, result, {at + offset: place for at, place in places.items()})
        head = result.head
        if not parent and head[1:2] == ["("] and head[0].isupper():
            result.kind, result.names = "macro", set()
        elif root.has_error and "operator" in head:
            result.kind, result.is_implicit = "function", True
        elif root.has_error and "(" in head[1:] and (not result.names or _is_misread(result)):
            result.kind, result.names = "function", {head[head.index("(", 1) - 1]}
        return result

    def _read(self, node: Node, result: Declaration, places: dict[int, int]) -> None:
        if node.type in _WRAPPERS:
            self._read(node.named_children[-1], result, places)
            return
        if node.type in ("alias_declaration", "namespace_alias_definition", "concept_definition"):
            result.kind = "type"
            _add_name(node.child_by_field_name("name"), result)
        elif node.type == "using_declaration" and "namespace" not in result.head:
            result.kind = "type"
            _add_name(node.named_children[-1], result)
        declarators = node.children_by_field_name("declarator")
        type = node.child_by_field_name("type") or node
        braces = type.child_by_field_name("body")
        if type.type in (*_CLASSES, "enum_specifier") and (braces or not declarators):
            result.kind = "type"
            _add_name(type.child_by_field_name("name"), result)
            if braces and (start := places.get(braces.start_byte)) is not None:
                self._read_braces(start, type.type in _CLASSES, result)
        for declarator in declarators:
            kind = _read_declarator(declarator, result, "const" in map(_text, node.children))
            if result.kind == "other":
                result.kind = "type" if node.type == "type_definition" else kind
        if node.type == "function_definition":
            starts = ("field_initializer_list", "compound_statement", "try_statement")
            body = next((each for each in node.children if each.type in starts), None)
            result.body = body and places.get(body.start_byte)

    def _read_braces(self, start: int, is_class: bool, result: Declaration) -> None:
        if is_class:
            members = self._scope(start + 1, self._closers[start], result)
            result.members = [
                each
                for each in members
                if each.kind == "function" or each.members or not each.is_in_layout
            ]
        elif not {"class", "struct"}.intersection(result.head):
            at = start
            while at < self._closers[start]:
                if at == start or self.words[at] == ",":
                    result.names.add(self.words[at + 1])
                at = at + 1 if at == start else self.after(at)


def _is_misread(each: Declaration) -> bool:
    """An unknown word, as in `KERNEL void f()`, makes the parser take another for the name."""
    called = {word for word, after in itertools.pairwise(each.head) if after in ("(", "<")}
    return each.kind == "function" and each.names.isdisjoint(called)


def _read_declarator(node: Node, result: Declaration, is_const: bool) -> Kind:
    """What is nearest to the name decides what it is."""
    is_function = False
    while node.type.endswith("_declarator") and node.named_children:
        if node.type == "function_declarator":
            is_function = True
        elif node.type == "pointer_declarator":
            is_function, is_const = False, "const" in map(_text, node.children)
        node = node.child_by_field_name("declarator") or node.named_children[-1]
    _add_name(node, result)
    if is_function or "operator" in result.head:
        return "function"
    return "constant" if is_const or "constexpr" in result.head else "variable"


def _add_name(node: Node | None, result: Declaration) -> None:
    while node and node.type not in _NAMES and node.type != "primitive_type":
        if scope := node.child_by_field_name("scope"):
            result.scope = _text(scope.child_by_field_name("name") or scope)
        result.is_implicit |= node.type in ("operator_name", "operator_cast", "template_type")
        inner = node.named_children[-1] if node.type == "destructor_name" else None
        node = inner or node.child_by_field_name("name")
    if node:
        result.names.add(_text(node))


def _text(node: Node) -> str:
    return (node.text or b"").decode()
