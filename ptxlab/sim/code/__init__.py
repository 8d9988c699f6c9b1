"""A kernel as the simulator holds it: decoded instructions, their functions, and the control flow between them."""
