"""Whole CUDA programs: built by nvcc, run in a process of their own, with their runtime calls answered here."""
