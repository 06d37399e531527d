"""Every subject with its mutants."""

from . import block_kernels, global_kernels, triton_kernels, warp_kernels
from .rules import family_of

FAMILIES = [
    family_of(subject)
    for module in (global_kernels, block_kernels, warp_kernels, triton_kernels)
    for subject in module.SUBJECTS
]
