"""Holds placements against what the kernel says."""
