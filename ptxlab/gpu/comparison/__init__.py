"""Every spelling in the instruction table, run on edge values on both a GPU and the simulator."""
