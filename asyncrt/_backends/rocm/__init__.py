"""AMD GPUs, through the HSA runtime and hiprtc."""

from ..capabilities import Capabilities

CAPABILITIES = Capabilities(
    dlpack_type=10,
    device_files=("/dev/kfd",),
    started_file="/dev/kfd",
    max_threads_per_axis=2**32 - 1,  # an AQL packet counts work-items, in 32 bits
)
