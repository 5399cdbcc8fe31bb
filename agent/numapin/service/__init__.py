"""The daemon: watching, the API and metrics. Nothing else needs it."""
