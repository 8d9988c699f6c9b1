"""A run as flags describe it, its report, and marking: for the magic and the command line alike."""
