"""The only code that changes the host."""
