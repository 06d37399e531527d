"""Decodes what running kernels send. It knows nothing of devices."""
