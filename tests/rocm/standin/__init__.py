"""Builds the stand-in for AMD's kernel driver. standin.h says what it is."""

import os
import subprocess
from pathlib import Path

from .topology import ARCHITECTURES, write_topology

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[2]
DEFAULT_ARCHITECTURE = "gfx942"


def rocm_folder():
    return Path(os.environ.get("ROCM_PATH") or "/opt/rocm")


def what_is_missing():
    """Why the stand-in cannot run here, or None."""
    for name in ("lib/libhsa-runtime64.so.1", "lib/libhiprtc.so", "include/hsa/hsa.h"):
        if not (rocm_folder() / name).exists():
            return f"needs ROCm 6.3 or later, but {rocm_folder()} has no {name}; set ROCM_PATH"
    folders = rocm_folder() / "include", Path("/usr/include")
    if not any((folder / "libdrm" / "amdgpu.h").exists() for folder in folders):
        return "needs libdrm's headers to build the stand-in driver; install libdrm-dev"
    return None


def build(folder):
    """Compiles the stand-in, together with the CPU device's scheduler, into `folder`."""
    bindings = REPOSITORY / "bindings"
    # The kernel's kfd_ioctl.h wants this header, which Debian ships only as libdrm's.
    (folder / "drm").mkdir(exist_ok=True)
    (folder / "drm" / "drm.h").write_text("#include <libdrm/drm.h>\n")
    subprocess.run(
        [
            os.environ.get("CC", "cc"),
            *("-std=gnu11", "-O2", "-g", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE"),
            *("-Wall", "-Wextra", "-Wno-unused-parameter", "-fvisibility=hidden"),
            *("-shared", "-fPIC", "-pthread", "-o", folder / "standin.so"),
            *("-iquote", bindings, "-iquote", REPOSITORY / "asyncrt" / "include"),
            *("-idirafter", rocm_folder() / "include", "-idirafter", folder),
            *sorted(HERE.glob("*.c")),
            *sorted(bindings.glob("cpu/**/*.c")),
            "-ldl",
        ],
        check=True,
    )
    for architecture in ARCHITECTURES:
        write_topology(folder / architecture, architecture)

    from .twins import file_builtins

    (folder / "twins").mkdir(exist_ok=True)
    file_builtins(folder / "twins", DEFAULT_ARCHITECTURE)


def environment(folder, architecture=DEFAULT_ARCHITECTURE):
    """That of a process which finds a simulated GPU, as do all the processes that it starts."""
    python_path = [HERE / "site", REPOSITORY, *filter(None, [os.environ.get("PYTHONPATH")])]
    # conda-forge's ROCm needs the C++ library beside it, and NumPy would load the system's first.
    preloaded = [folder / "standin.so", *rocm_folder().glob("lib/libstdc++.so.6")]
    return {
        **os.environ,
        "LD_PRELOAD": os.pathsep.join(map(str, preloaded)),
        "PYTHONPATH": os.pathsep.join(map(str, python_path)),
        "ROCM_PATH": str(rocm_folder()),
        "STANDIN_TOPOLOGY": str(folder / architecture),
        "STANDIN_TWINS": str(folder / "twins"),
    }
