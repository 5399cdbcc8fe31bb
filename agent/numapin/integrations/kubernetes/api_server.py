"""Publishes a NodeResourceTopology."""

from typing import Any

from numapin.integrations.http_client import Client, Rejected
from numapin.model.endpoint import Endpoint


def publish(endpoint: Endpoint, topology: dict[str, Any]) -> None:
    """A server-side apply: one request creates or updates it, and a repeat changes nothing."""
    headers = {"Authorization": f"Bearer {endpoint.token}"} if endpoint.token else {}
    path = f"/apis/{topology['apiVersion']}/noderesourcetopologies/{topology['metadata']['name']}"
    try:
        Client(endpoint, headers).call(
            "PATCH",
            f"{path}?fieldManager=numapin&force=true",
            topology,
            "application/apply-patch+yaml",
        )
    except Rejected as error:
        if error.status in (403, 404):
            error.hint = "apply the manifests in /usr/share/numapin/kubernetes"
        raise
