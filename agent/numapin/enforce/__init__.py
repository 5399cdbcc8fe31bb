"""The only code that changes the host: a module for each effect. effects.py lists them."""
