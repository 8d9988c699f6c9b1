"""Kernels of other Python libraries. Their own compilers make the PTX, and their own conventions pass the arguments."""
