"""Clients of other machines' services. They run only when a flag or the config names one."""
