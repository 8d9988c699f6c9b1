"""What every layer shares: diagnostics, source text, and what a front end knows about a kernel."""
