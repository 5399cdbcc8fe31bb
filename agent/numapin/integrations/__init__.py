"""A folder for each peer: its files, its messages and its API. Nothing here decides anything."""
