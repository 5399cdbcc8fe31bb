"""Readers of the host, each given its root. Nothing here changes anything."""
