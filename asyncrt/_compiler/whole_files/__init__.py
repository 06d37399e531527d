"""Compiles files as people keep them: with `main`, launches and the host's libraries.

A source that compiles as it stands never comes here. Any other is joined with its headers
(flattening.py), and what its kernels cannot reach is blanked (pruning.py). The compiler's errors
then correct that choice, until it compiles or a kernel itself is at fault (attempts.py).
"""

from __future__ import annotations

from collections.abc import Callable

from ..._errors import CompileError
from ..image import Image, Request


def build_device_code(request: Request, build: Callable[[Request], Image]) -> Image:
    """What the last call of `build` makes, of the source or of its device code."""
    try:
        return build(request)
    except CompileError as error:
        failure = error
    from .attempts import without_host_code  # and its parser, which most programs never need

    return without_host_code(request, build, failure)
