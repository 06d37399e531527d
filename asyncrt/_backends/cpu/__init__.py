"""The CPU device: the host compiler, and an engine that runs blocks on all cores."""

from ..capabilities import Capabilities

CAPABILITIES = Capabilities(dlpack_type=1, is_host=True, traces_faults=True)
