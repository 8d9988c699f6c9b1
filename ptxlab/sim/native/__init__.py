"""The compiled tier, which runs a batch as the NumPy engine would, in native code. `docs/internals.md` describes it.

Only `tier` is imported with the simulator. The rest, and llvmlite, wait until a kernel is worth compiling.
"""
