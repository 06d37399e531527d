"""Adds the sanitizer's checks to a translation. include/cpu/sanitizer_abi.h explains the scheme."""

from .instrumentation import Instrumentation
from .regions import Regions

__all__ = ["Instrumentation", "Regions"]
