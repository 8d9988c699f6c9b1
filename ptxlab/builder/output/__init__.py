"""What was emitted as PTX text, and that PTX as CUDA C++."""
