"""Typed values, and the instructions that compute them over unnumbered registers. Nothing here reads syntax."""
