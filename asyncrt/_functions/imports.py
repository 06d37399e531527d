"""Which installed modules functions have imported, so that later engines can start with them."""

from __future__ import annotations

import sys

_ENOUGH = 30  # fewer are quicker to import than to tell of
_FOLDERS = "/site-packages/", "/dist-packages/"

_seen: set[str] = set()


def overlook_present_imports() -> None:
    _seen.update(sys.modules.copy())


def report_imports() -> list[str]:
    """Each once, and after those that it needs. The user's own modules are left out: they may
    change, and may do anything as they are imported."""
    if len(sys.modules) < len(_seen) + _ENOUGH:
        return []
    new = {name: each for name, each in sys.modules.copy().items() if name not in _seen}
    _seen.update(new)
    return [name for name, module in new.items() if _is_installed(name, module)]


def _is_installed(name: str, module: object) -> bool:
    try:  # past a lazy module's `__getattribute__`, which would load it
        spec = object.__getattribute__(module, "__spec__")
        return bool(spec.name == name and any(each in spec.origin for each in _FOLDERS))
    except (AttributeError, TypeError):
        return False
