"""Kernels and modules, and the choice of the back end that runs them."""
