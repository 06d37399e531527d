"""Mistakes planted in sound kernels, for the sanitizer and for NVIDIA's tools to find."""
