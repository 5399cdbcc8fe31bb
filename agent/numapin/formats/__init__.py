"""Files in and out: ours, and those of other tools."""
