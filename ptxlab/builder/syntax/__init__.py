"""Source text as a Python syntax tree, with what can be read off that tree before any type is known."""
