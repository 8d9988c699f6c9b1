"""Loads a kernel and runs it."""
