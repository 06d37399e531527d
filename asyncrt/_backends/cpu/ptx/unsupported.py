"""Names the feature behind an instruction or a function that cannot be translated."""

from __future__ import annotations

import re

from .syntax import PtxError

_FEATURES = {
    "textures and surfaces": r"(tex|tld4|txq|suld|sust|sured|suq|istypep)\.",
    "warpgroup matrix products": r"(wgmma|tcgen05)\.",
    "tensor maps": r".*\btensor(map)?\b",
    "clusters of blocks": r"(st|red)\.async\.|clusterlaunchcontrol\.",
    "CUDA graphs": r"(__)?cuda\w*Graph",
    "launches from a kernel": r"(__)?cuda[A-Z]",
}


def feature_of(word: str) -> str | None:
    return next((name for name, pattern in _FEATURES.items() if re.match(pattern, word)), None)


def refusal_of(what: str) -> str:
    remedy = "run this kernel on a GPU, or keep that part behind `#ifndef ASYNCRT_CPU`"
    return f"the CPU device does not support {what}; {remedy}"


def unsupported(what: str, word: str = "") -> PtxError:
    """`word` is the instruction or the function, if there is one."""
    what += f", which is for {feature}" if (feature := feature_of(word)) else ""
    return PtxError(refusal_of(what))
