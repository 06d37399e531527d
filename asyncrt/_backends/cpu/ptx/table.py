"""How an instruction is written down, and found again. The entries are in instructions/.

A `Form` has three parts. This one covers `add.f32`, `add.rz.ftz.f32` and fourteen more:

    Form("add [round=rn|rz|rm|rp] [ftz] t=f32", "=d:t a:t b:t", "add<$round, $ftz>($a, $b)")

The *pattern* is the opcode and its modifiers. `name=x|y` is a choice, a plain word must be there,
and brackets make either optional. As in ptxas, modifiers come in any order, except that types keep
their order among themselves, and so do state spaces and layouts.

The *operands* are each `name:type`, where the type is one of PTX's or the name of a choice:

    =d:t         is written              a:b32*4      is a vector, `{w, x, y, z}`
    =d:t|p       may be `d|p`            p:[shared]   is an address, as a `byte*`
    c:u32?       may be left out         a:u32.part   may have a suffix, the modifier `part`

The *code* is a C++ expression for the first operand, or statements if it ends in `;` or `}`.
`$a` is an operand, of the type that include/ptx/types.h gives that name. What is written is a
variable that goes to its register afterwards. `$ftz` is `true` or `false`, and `$round` is the word
chosen, or else the first of its list. `$has_c` says whether an optional operand is there.

Operands and code can also be functions of the modifiers, where an absent one is "".
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Modifiers = Mapping[str, str]

TYPE_BITS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bsu" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(["f16", "bf16", "e4m3x2", "e5m2x2"], 16),
    **dict.fromkeys(["f32", "tf32", "f16x2", "bf16x2", "s16x2", "u16x2"], 32),
    "f64": 64,
    "b128": 128,
}
_ORDER_OF = {
    **dict.fromkeys([*TYPE_BITS, "e4m3", "e5m2", "s4", "u4", "b1"], "types"),
    **dict.fromkeys(["global", "shared", "shared::cta", "shared::cluster"], "spaces"),
    **dict.fromkeys(["row", "col"], "layouts"),
}


class Slot(NamedTuple):
    name: str
    words: tuple[str, ...]
    optional: bool


@dataclass(frozen=True)
class Form:
    pattern: str
    operands: str | Callable[[Modifiers], str]
    code: str | Callable[[Modifiers], str]
    # It may wait for other threads, or order its accesses with theirs. So a kernel that has it
    # cannot run as one vectorised loop.
    interacts: bool = False

    @property
    def opcode(self) -> str:
        return self.pattern.partition(" ")[0]

    @functools.cached_property
    def slots(self) -> Sequence[Slot]:
        slots = []
        for text in self.pattern.split()[1:]:
            name, _, words = text.strip("[]").partition("=")
            slots.append(Slot(name, tuple((words or name).split("|")), text.startswith("[")))
        return slots

    def match(self, words: Sequence[str]) -> Modifiers | None:
        chosen = dict.fromkeys((slot.name for slot in self.slots), "")
        reached: dict[str, int] = {}
        for word in words:
            order = _ORDER_OF.get(word, word)
            for at in range(reached.get(order, 0), len(self.slots)):
                if word in self.slots[at].words and not chosen[self.slots[at].name]:
                    chosen[self.slots[at].name], reached[order] = word, at
                    break
            else:
                return None
        return chosen if all(slot.optional or chosen[slot.name] for slot in self.slots) else None

    def spellings(self) -> Iterator[tuple[str, Modifiers]]:
        """Every instruction that this form covers, with its modifiers."""
        names = [slot.name for slot in self.slots]
        for words in itertools.product(*([""] * x.optional + [*x.words] for x in self.slots)):
            yield (
                ".".join([self.opcode, *filter(None, words)]),
                dict(zip(names, words, strict=True)),
            )

    def operands_for(self, modifiers: Modifiers) -> list[Role]:
        text = self.operands if isinstance(self.operands, str) else self.operands(modifiers)
        return [_role(each, modifiers) for each in text.split()]

    def code_for(self, modifiers: Modifiers) -> tuple[str, dict[str, str]]:
        """The code, and what its modifiers stand for."""
        words = {}
        for name, choices, _ in self.slots:
            is_flag = choices == (name,)
            words[name] = str(bool(modifiers[name])).lower() if is_flag else modifiers[name]
            words[name] = words[name] or choices[0]
        return self.code if isinstance(self.code, str) else self.code(modifiers), words


class Role(NamedTuple):
    """What a form wants of one operand."""

    name: str
    type: str  # for an address, its state space, or "" if it is generic
    written: bool
    length: int | None  # of a vector
    is_address: bool
    optional: bool
    predicate: str  # the name of what may follow a bar
    suffix: str  # the name of the modifier that its suffix becomes


def _role(text: str, modifiers: Modifiers) -> Role:
    name, _, rest = text.strip("=?").partition(":")
    rest, _, predicate = rest.partition("|")
    rest, _, count = rest.partition("*")
    rest, _, suffix = rest.partition(".")
    word = rest.strip("[]")
    if word not in TYPE_BITS:
        word = modifiers.get(word, word)
    written, is_address, optional = text[0] == "=", rest[0] == "[", text[-1] == "?"
    return Role(
        name, word, written, int(count) if count else None, is_address, optional, predicate, suffix
    )


class Family(NamedTuple):
    header: str  # under include/ptx; it has what the forms' code calls
    forms: Sequence[Form]


class Entry(NamedTuple):
    header: str
    form: Form
    modifiers: Modifiers


class Table:
    def __init__(self, families: Iterable[Family]) -> None:
        self._by_opcode: dict[str, list[tuple[str, Form]]] = defaultdict(list)
        for header, forms in families:
            for form in forms:
                self._by_opcode[form.opcode].append((header, form))

    def find(self, mnemonic: str) -> list[Entry]:
        """The forms that an instruction can be. Its operands choose, and the first to fit wins."""
        opcode, *words = mnemonic.split(".")
        return [
            Entry(header, form, modifiers)
            for header, form in self._by_opcode.get(opcode, ())
            if (modifiers := form.match(words)) is not None
        ]
