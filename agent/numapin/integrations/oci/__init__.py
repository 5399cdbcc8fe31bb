"""Container engines: podman and Docker."""
