"""Makes the mutants. Each differs from its subject in one line, or in one buffer left unwritten.

A rule applies wherever it matches, whether or not that makes a mistake, and the tools say which do.
"""

import hashlib
import re
from typing import NamedTuple

from .subject import Array, Subject

SOUND = "sound"
SHIFTS = 4  # for each subject, since there are far more indices than anything else

_BALANCED = r"(?:[^()]|\((?:[^()]|\([^()]*\))*\))*"
_DECLARATION = re.compile(r"__shared__ .*?(\w+)(?:\[.*\])?;|^ *int (\w+)\[\d+\];", re.MULTILINE)
_BLOCK_BARRIER = r"__syncthreads\(\);|block\.sync\(\);"
# Only whole warps skip it. Lanes that wait at a barrier for others in a shuffle could hang a GPU.
_FIRST_WARP = r"if (threadIdx.y * blockDim.x + threadIdx.x < 32) \g<0>"


def _plain(new_value):
    return f"([](auto* p, auto... v) {{ auto old = *p; *p = {new_value}; return old; }})("


CUDA_RULES = [
    ("drop a barrier", rf"{_BLOCK_BARRIER}|__syncwarp\(\);|grid\.sync\(\);", ";"),
    ("drop a barrier", r"__pipeline_wait_prior\(\d\);", ";"),
    ("drop a fence", r"__threadfence\(\);", ";"),
    ("make a barrier conditional", _BLOCK_BARRIER, _FIRST_WARP),
    ("drop a guard", rf"if \({_BALANCED}\) return;", ";"),
    ("drop a guard", rf"if \({_BALANCED}\) (?!return;)", ""),
    ("make an atomic plain", r"atomicAdd\(", _plain("(old + ... + v)")),
    ("make an atomic plain", r"atomicMax\(", _plain("max(old, v...)")),
    ("make an atomic plain", r"atomicExch\(", _plain("(v, ...)")),
    (
        "make an atomic plain",
        r"atomicCAS\((\w+), (\d), (\d)\)",
        r"(*\1 == \2 ? *\1 = \3, \2 : *\1)",
    ),
    ("shift an index", r"(?<=[\w)\]])\[([^\[\]]+)\]", r"[\1 + 1]"),
    ("shift an index", r"(?<=[\w)\]])\[([^\[\]]+)\]", r"[\1 - 1]"),
]
TRITON_RULES = [
    ("drop a guard", r", mask=.*\)$", ")"),
    (
        "make an atomic plain",
        r"atomic_add\(([^,]+), (\w+), (.*)\)",
        r"store(\1, tl.load(\1, \3) + \2, \3)",
    ),
    ("shift an index", r"tl\.(load|store|atomic_add)\([^,]+", r"\g<0> + 1"),
    ("shift an index", r"tl\.(load|store|atomic_add)\([^,]+", r"\g<0> - 1"),
]


class Mutant(NamedTuple):
    subject: Subject  # as mutated
    rule: str
    line: int | None = None
    buffer: str | None = None

    @property
    def key(self):
        """Changes with the source and with the launch."""
        return hashlib.sha256(repr(self.subject).encode()).hexdigest()[:10]

    def __str__(self):
        if self.line is None:
            return f"{self.subject.name}, {self.rule}" + (f": {self.buffer}" if self.buffer else "")
        text = self.subject.source.splitlines()[self.line - 1].strip()
        return f"{self.subject.name}:{self.line}, {self.rule}: {text}"


def _replace(subject, rule, match, replacement):
    source = subject.source
    mutated = source[: match.start()] + match.expand(replacement) + source[match.end() :]
    return Mutant(subject._replace(source=mutated), rule, source.count("\n", 0, match.start()) + 1)


def _edits(subject):
    declarations = [range(*each.span()) for each in _DECLARATION.finditer(subject.source)]
    for rule, pattern, replacement in TRITON_RULES if subject.is_triton else CUDA_RULES:
        for match in re.finditer(pattern, subject.source, re.MULTILINE):
            if not any(match.start() in each for each in declarations):
                yield _replace(subject, rule, match, replacement)


def _dropped_initialisations(subject):
    """Of each shared or local array, the first store. Of each buffer, its contents."""
    for declaration in _DECLARATION.finditer(subject.source):
        name = declaration[1] or declaration[2]
        if store := re.search(rf"\b{name}(\[[^\[\]]+\])* = .*;", subject.source):
            yield _replace(subject, "drop an initialisation", store, ";")
    for name, value in subject.arguments.items():
        if isinstance(value, Array) and value.below is not None:
            arguments = subject.arguments | {name: value._replace(below=None)}
            yield Mutant(subject._replace(arguments=arguments), "leave a buffer empty", buffer=name)


def family_of(subject):
    """The subject itself, and then its mutants. Their hashes choose among the shifts."""
    edits = list(_edits(subject))
    shifts = sorted((x for x in edits if x.rule == "shift an index"), key=lambda x: x.key)
    kept = [each for each in edits if each not in shifts[SHIFTS:]]
    return [Mutant(subject, SOUND), *kept, *_dropped_initialisations(subject)]
