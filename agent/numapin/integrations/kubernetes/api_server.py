"""What numapin asks of a cluster's API server."""

from collections.abc import Iterator
from urllib.parse import quote, urlencode

from numapin.integrations.http_client import TIMEOUT_SECONDS, Client, Rejected
from numapin.model.endpoint import Endpoint
from numapin.model.results import Json

TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
PODS = "/api/v1/pods"
BOUND_AND_ALIVE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
PAGE = 100  # objects


def _client(endpoint: Endpoint) -> Client:
    return Client(endpoint, {"Authorization": f"Bearer {endpoint.token}"} if endpoint.token else {})


def publish(endpoint: Endpoint, topology: Json) -> None:
    """A server-side apply: one request creates or updates it, and a repeat changes nothing."""
    path = f"{TOPOLOGIES}/{topology['metadata']['name']}?fieldManager=numapin&force=true"
    try:
        _client(endpoint).call("PATCH", path, topology, "application/apply-patch+yaml")
    except Rejected as error:
        if error.status in (403, 404):
            error.hint = "apply the manifests in /usr/share/numapin/kubernetes"
        raise


def pages(endpoint: Endpoint, path: str, fields: str) -> Iterator[Json]:
    query = {"fieldSelector": fields, "limit": PAGE}
    while True:
        yield (page := _client(endpoint).call("GET", f"{path}?{urlencode(query)}"))
        if not (more := page["metadata"].get("continue")):
            return
        query["continue"] = more


def events(endpoint: Endpoint, path: str, fields: str, version: str) -> Iterator[tuple[str, Json]]:
    """The changes since a list of this version, until the server can no longer tell them."""
    query = {"fieldSelector": fields, "watch": "true", "allowWatchBookmarks": "true"}
    query["timeoutSeconds"] = str(TIMEOUT_SECONDS - 5)  # so that silence is not taken for a fault
    while True:
        since = urlencode(query | {"resourceVersion": version})
        for event in _client(endpoint).stream(f"{path}?{since}"):
            if event["type"] == "ERROR":
                return
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                yield event["type"], event["object"]


def bind(endpoint: Endpoint, namespace: str, name: str, uid: str, node: str) -> None:
    path = f"/api/v1/namespaces/{quote(namespace, '')}/pods/{quote(name, '')}/binding"
    binding = {"metadata": {"name": name, "uid": uid}, "target": {"kind": "Node", "name": node}}
    _client(endpoint).call("POST", path, {"apiVersion": "v1", "kind": "Binding", **binding})
