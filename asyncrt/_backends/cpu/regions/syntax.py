"""Questions about the nodes of a kernel's syntax tree."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

from tree_sitter import Node

LOOPS = {"for_statement", "for_range_loop", "while_statement", "do_statement"}
BUILT_IN_TYPES = {"primitive_type", "sized_type_specifier", "placeholder_type_specifier"}
WRITES = {"assignment_expression": "left", "update_expression": "argument"}  # and what they write

_LITERALS = {"number_literal", "char_literal", "true", "false", "null"}
_OPERATORS = {
    *("unary_expression", "binary_expression", "conditional_expression", "comma_expression"),
    *("parenthesized_expression", "condition_clause", "argument_list", "subscript_argument_list"),
}
# The parser puts a cast on the left of an assignment around the whole of that.
_ADDRESSING = {"subscript_expression", "pointer_expression", "binary_expression", *WRITES}
_SIZE = re.compile(r"sizeof ?\([^()]*\)")
_PURE_FUNCTION = re.compile(r"min|max|int|unsigned|float|size_t|(static|reinterpret)_cast<[^&]*>")
# Only a guess, which the compiler checks.
_TAKES_VALUES = re.compile(
    rf"{_PURE_FUNCTION.pattern}|(atomic|__)\w+|make_\w+[1-4]"
    r"|(f?abs|fmin|fmax|fma|r?sqrt|exp|log|pow)f?"
)


def text(node: Node | None) -> str:
    """On one line."""
    return " ".join((node.text or b"").decode().split()) if node else ""


def field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    assert child, f"a {node.type} has no {name}"
    return child


def walk(node: Node, but_not_into: Container[str] = ()) -> Iterator[Node]:
    """In the order of the text."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if node.type not in but_not_into:
            pending += reversed(node.named_children)


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        yield (node := node.parent)


def mentions(node: Node) -> Iterator[Node]:
    """Types too, since the parser takes `(n) - 1` for a cast."""
    return (each for each in walk(node) if each.type in ("identifier", "type_identifier"))


def names(*nodes: Node) -> set[str]:
    return {text(each) for node in nodes for each in mentions(node)}


def declared(declarator: Node) -> Node:
    """The name within a declarator."""
    while declarator.named_children:
        declarator = declarator.child_by_field_name("declarator") or declarator.named_children[-1]
    return declarator


def operands(node: Node, *, reads_memory: bool) -> list[str] | None:
    """Of an expression that only computes, or assigns to plain names; otherwise None.

    That holds only if the operands, which are given as for `decltype`, have built-in types.
    """
    found, pending = [], [node]
    while pending:
        node = pending.pop()
        kind, operator = node.type, text(node.child_by_field_name("operator"))
        if kind in _OPERATORS or (
            kind in WRITES and field(node, WRITES[kind]).type == "identifier"
        ):
            pending += node.named_children
        elif kind in ("identifier", "qualified_identifier"):
            found.append(f"({text(node)})")
        elif re.fullmatch(r"\w+( ?\. ?\w+)+", text(node)) and kind == "field_expression":
            found.append(text(node))
        elif kind == "call_expression" and _PURE_FUNCTION.fullmatch(text(field(node, "function"))):
            found.append(text(node))
            pending.append(arguments := field(node, "arguments"))
            if text(field(node, "function")) in ("min", "max"):  # a source's own may take a pointer
                found += (f"({text(each)}) * 1" for each in arguments.named_children)
        elif kind == "cast_expression" and _is_surely_a_cast(node):
            found.append(text(node))
            pending.append(field(node, "value"))
        elif reads_memory and (kind == "subscript_expression" or operator in ("*", "->")):
            found.append(f"({text(node)})")
            pending += (each for each in node.named_children if each.type != "field_identifier")
        elif kind not in _LITERALS and not _SIZE.fullmatch(text(node)):
            return None
    return found


def _is_surely_a_cast(node: Node) -> bool:
    """And not a call, as `(f)(x)` may be."""
    type, value = field(node, "type"), field(node, "value")
    is_a_name = re.fullmatch(r"[\w:]+", text(type)) and names(type)
    return "&" not in text(type) and not (is_a_name and text(value).startswith(("(", "*")))


def is_address_taken(mention: Node) -> bool:
    user, node = _user(mention)
    if user.type == "cast_expression":
        type = text(field(user, "type"))
        # The type may be another name for a reference.
        is_written = may_write(user, is_pointer=True, trusts_calls=True)
        return is_written or "&" in type or ("*" in type and "." in text(node))
    if "." in text(node) and _is_cast_within(node):
        return True
    if user.type == "init_declarator":
        return "&" in text(field(user, "declarator"))
    return user.type == "pointer_expression" and text(field(user, "operator")) == "&"


def _is_cast_within(member: Node) -> bool:
    """As in `(float4*)&p.all[i]`, where the cast would hide that `p` was made `const`."""
    user, node = _user(member)
    if user.type == "cast_expression":
        return not {"*", "&"}.isdisjoint(text(field(user, "type")))
    leads = user.type in _ADDRESSING and node == user.named_children[0]
    return leads and _is_cast_within(user)


def is_lent(mention: Node) -> bool:
    """Whether a function or a constructor may get a reference to it, and keep that."""
    user, _ = _user(mention)
    if user.type == "argument_list" and user.parent:
        return not _TAKES_VALUES.fullmatch(text(user.parent.child_by_field_name("function")))
    return user.type in ("initializer_list", "init_declarator") and not _is_copied(user)


def _is_copied(user: Node) -> bool:
    """Whether this initialises a variable that is surely no object of a class."""
    type = user.parent and user.parent.child_by_field_name("type")
    return bool(type and type.type in BUILT_IN_TYPES)


def may_write(mention: Node, *, is_pointer: bool, trusts_calls: bool) -> bool:
    """If this errs, the compiler finds a write to something that was made `const`."""
    user, node = _user(mention)
    if user.type in WRITES:
        return node == field(user, WRITES[user.type])
    if user.type == "subscript_expression":
        return not (is_pointer or trusts_calls or "." in text(node))
    if user.type == "argument_list":
        return not trusts_calls and is_lent(mention)
    return user.type == "call_expression"


def handed_over(mention: Node) -> str:
    """The variable or its member, if that is subscripted, dereferenced or lent to a function."""
    user, node = _user(mention)
    is_handed_over = user.type in ("subscript_expression", "pointer_expression") or (
        user.type == "argument_list" and is_lent(mention)
    )
    return text(node) * is_handed_over


def _user(node: Node) -> tuple[Node, Node]:
    """What uses a variable or a part of it, and the child through which it does."""
    for parent in ancestors(node):
        passes_on = {
            "parenthesized_expression": True,
            "field_expression": text(parent.child_by_field_name("operator")) == ".",
            "conditional_expression": node != parent.child_by_field_name("condition"),
            "comma_expression": node == parent.child_by_field_name("right"),
        }
        if not passes_on.get(parent.type):
            break
        node = parent
    return parent, node
