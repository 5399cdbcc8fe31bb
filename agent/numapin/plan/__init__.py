"""Decides placements. No I/O."""
