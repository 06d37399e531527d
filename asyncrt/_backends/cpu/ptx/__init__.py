"""Translates PTX into C++ that runs on the CPU device's blocks, barriers and warps."""
