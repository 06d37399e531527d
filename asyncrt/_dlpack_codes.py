"""DLPack's numbers for devices and types, and what a consumer may ask of an export."""

from typing import Any

CPU, CUDA = (1, 0), 2  # a kind of device with its number, and a kind alone
TORCH_DEVICES = {"cpu": CPU[0], "cuda": CUDA}
TYPES = {  # the code and the bits
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
}


def read_request(
    array: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> bool:
    """Checks the arguments of `__dlpack__`. Returns whether the capsule is to be versioned."""
    if copy or (dl_device and tuple(dl_device) != array.__dlpack_device__()):
        raise BufferError(f"{array!r} is exported only where it is, and with no copy")
    return max_version is not None and max_version[0] >= 1
