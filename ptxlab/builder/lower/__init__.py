"""From syntax to instructions: one module for each kind of expression or statement."""
