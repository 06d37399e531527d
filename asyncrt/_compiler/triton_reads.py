"""Which pointers a Triton kernel only loads through, by following them through its IR.

Few such kernels say `tl.const`, so two queues that share an input would seem to race. A pointer
that reaches any operation which is not known here may be written through.
"""

from __future__ import annotations

import re
from collections import defaultdict

_VALUE = re.compile(r"%[\w.$-]+(?:#\d+)?")
_STATEMENT = re.compile(r'(?:(%[^=]*) = )?"?([\w.]+)(.*)')
_LOADS = {"tt.load", "tt.descriptor_load", "tt.descriptor_gather"}
_MAKE_ADDRESSES = {
    *("tt.addptr", "tt.advance", "tt.make_tensor_descriptor", "tt.make_tensor_ptr", "tt.bitcast"),
    *("tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.splat", "tt.trans", "arith.select"),
}


def only_loaded(ir: str) -> set[int]:
    """The positions of those among the IR's parameters."""
    parameters: list[str] = []
    sources: defaultdict[str, list[str]] = defaultdict(list)  # what each value may be made from
    escaped: list[str] = []
    regions: list[list[list[str]] | None] = []  # of each: the values that each of its yields sets
    for line in map(str.strip, ir.splitlines()):
        closed = regions.pop() if line.startswith("}") and regions else None
        defined, name, rest = x.groups() if (x := _STATEMENT.match(line)) else ("", "", line)
        results, operands = _results(defined or ""), _VALUE.findall(rest)
        targets = closed if line.startswith("} else") else None
        if line.startswith("tt.func public"):
            parameters = operands
        elif name == "scf.for":
            carried = _VALUE.findall(rest.partition("iter_args(")[2])
            targets = [[*pair] for pair in zip(results, carried[::2], strict=False)]
            _assign(sources, targets, carried[1::2])
        elif name == "scf.if":
            targets = [[each] for each in results]
        elif name == "scf.yield" and regions and len(regions[-1] or ()) == len(operands):
            _assign(sources, regions[-1] or [], operands)
        elif name in _MAKE_ADDRESSES and results:
            sources[results[0]] += operands
        elif name not in _LOADS:
            escaped += operands
        if line.endswith("{"):
            regions.append(targets)
    for value in escaped:  # which grows
        escaped += sources.pop(value, ())
    return {place for place, each in enumerate(parameters) if each not in escaped}


def _results(defined: str) -> list[str]:
    """`%r:2` defines `%r#0` and `%r#1`."""
    named = re.findall(r"(%[\w.$-]+)(?::(\d+))?", defined)
    return [x for a, n in named for x in ([f"{a}#{i}" for i in range(int(n))] if n else [a])]


def _assign(sources: dict[str, list[str]], targets: list[list[str]], values: list[str]) -> None:
    for names, value in zip(targets, values, strict=False):
        for name in names:
            sources[name].append(value)
