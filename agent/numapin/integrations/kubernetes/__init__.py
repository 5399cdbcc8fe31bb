"""Manifests, NRI, the kubelet's files and the API server."""
