"""NVIDIA GPUs, through the CUDA driver API and NVRTC."""

from ..capabilities import Capabilities

CAPABILITIES = Capabilities(
    dlpack_type=2,
    device_files=("/dev/nvidiactl", "/dev/dxg"),
    started_file="/dev/nvidia-uvm",
    shares_streams=True,
    dumps_core=True,
    tensor_maps_since=90,
    sanitizer_variable="NV_SANITIZER_INJECTION_PORT_BASE",
)
