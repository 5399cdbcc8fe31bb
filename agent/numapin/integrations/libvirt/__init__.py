"""Domain XML, and the domains that run."""
