"""The manager over D-Bus, drop-ins, readiness and the journal."""
