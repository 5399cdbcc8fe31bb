"""Provider trees, and the Placement service."""
