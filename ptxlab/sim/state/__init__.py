"""All that changes as a launch runs: memory, registers, where each lane stands, and the findings."""
