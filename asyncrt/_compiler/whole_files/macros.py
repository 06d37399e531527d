"""Expands the user's own macros, to see which declarations they stand for.

The compiler still gets them unexpanded, except where one use of a macro gives both a kernel and
host code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .tokens import Directive, Token, words

_MAX_TOKENS = 1_000_000  # a few macros can stand for billions


class TooLongError(Exception):
    pass


class Word(NamedTuple):
    """A token after expansion."""

    text: str
    origin: tuple[Token, ...]  # itself, or the whole use of the macro that gave it


class _Macro(NamedTuple):
    parameters: list[str] | None
    is_variadic: bool
    body: list[str]


_Pending = tuple[str, frozenset[str]]  # with the macros that it came from, and so may not call


def expand(parts: Iterable[Token | Directive]) -> Iterator[Word]:
    expander = _Expander()
    tokens = expander.tokens(parts)
    held: list[Token] = []  # looked at in search of a bracket

    def more() -> _Pending | None:
        token = held.pop() if held else next(tokens, None)
        origin.extend([token] if token else [])
        return (token.text, frozenset()) if token else None

    while token := held.pop() if held else next(tokens, None):
        if token.text not in expander.macros:
            yield Word(token.text, (token,))
            continue
        origin = [token]
        result, is_one_too_many = expander.rescan([(token.text, frozenset())], more)
        if is_one_too_many:
            held.append(origin.pop())
        use = tuple(origin)
        yield from (Word(text, use) for text, _ in result)


class _Expander:
    def __init__(self) -> None:
        self.macros: dict[str, _Macro] = {}
        self._count = 0

    def tokens(self, parts: Iterable[Token | Directive]) -> Iterator[Token]:
        for part in parts:
            if isinstance(part, Token):
                yield part
            elif part.name == "define" and part.tokens:
                self.macros[part.tokens[0].text] = _definition(part.tokens)
            elif part.name == "undef" and part.tokens:
                self.macros.pop(part.tokens[0].text, None)

    def rescan(
        self, given: list[_Pending], more: Callable[[], _Pending | None] = lambda: None
    ) -> tuple[list[_Pending], bool]:
        """Also tells whether the last token that `more` gave was left unused."""
        result: list[_Pending] = []
        stack = given[::-1]

        def take() -> _Pending | None:
            return stack.pop() if stack else more()

        while stack:
            name, hidden = first = stack.pop()
            macro = None if name in hidden else self.macros.get(name)
            arguments: dict[str, list[_Pending]] = {}
            if macro and macro.parameters is not None:
                if not stack and (following := more()):
                    if following[0] != "(":
                        return [*result, first], True
                    stack.append(following)
                if stack and stack[-1][0] == "(":
                    arguments = _arguments(macro, take)
                else:
                    macro = None
            if macro is None:
                result.append(first)
                continue
            hidden |= {name}
            body = self._substituted(macro, arguments)
            stack += [(text, hidden | also if also else hidden) for text, also in reversed(body)]
            self._count += len(body)
            if self._count > _MAX_TOKENS:
                raise TooLongError
        return result, False

    def _substituted(self, macro: _Macro, arguments: dict[str, list[_Pending]]) -> list[_Pending]:
        result: list[_Pending] = []
        body = ["", *macro.body, ""]
        for before, text, after in zip(body, body[1:], body[2:], strict=False):
            if text == "##" or (text == "#" and after in arguments):
                continue
            piece = arguments.get(text, [(text, frozenset())])
            if before == "#" and text in arguments:
                spelled = " ".join(each for each, _ in piece)
                escaped = spelled.replace("\\", "\\\\").replace('"', '\\"')
                piece = [(f'"{escaped}"', frozenset())]
            elif before == "##" and result:
                left = result.pop()[0]
                if left == "," and not piece:  # as in `, ##__VA_ARGS__`
                    continue
                joined = words(left + (piece[0][0] if piece else ""))
                piece = [*((each, frozenset[str]()) for each in joined), *piece[1:]]
            elif after != "##" and text in arguments:
                piece = self.rescan(piece)[0]
            result += piece or [("", frozenset())] * (after == "##")
        return result


def _definition(tokens: list[Token]) -> _Macro:
    texts = [each.text for each in tokens]
    if texts[1:2] != ["("] or tokens[0].end != tokens[1].start or ")" not in texts:
        return _Macro(None, False, texts[1:])
    close = texts.index(")")
    parameters = [each for each in texts[2:close] if each not in (",", "...")]
    is_variadic = texts[close - 1] == "..."
    if is_variadic and texts[close - 2] in ("(", ","):
        parameters.append("__VA_ARGS__")
    return _Macro(parameters, is_variadic, texts[close + 1 :])


def _arguments(macro: _Macro, take: Callable[[], _Pending | None]) -> dict[str, list[_Pending]]:
    names = macro.parameters or []
    lists: list[list[_Pending]] = [[]]
    take()
    depth = 1
    while (each := take()) and (depth := depth + (each[0] == "(") - (each[0] == ")")):
        if each[0] == "," and depth == 1 and not (macro.is_variadic and len(lists) == len(names)):
            lists.append([])
        else:
            lists[-1].append(each)
    return {name: lists[at] if at < len(lists) else [] for at, name in enumerate(names)}
