"""Adds the sanitizer's checks to a translation. include/cpu/sanitizer_abi.h explains the scheme."""

from .instrumentation import Instrumentation
from .module import SanitizedModule

__all__ = ["Instrumentation", "SanitizedModule"]
