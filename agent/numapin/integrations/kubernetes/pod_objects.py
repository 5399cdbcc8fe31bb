"""A cluster's pods, as the requests that their nodes will be asked for."""

from numapin.inputs.documents import Field, Source
from numapin.integrations.kubernetes.manifests import PodReader
from numapin.integrations.kubernetes.nri import workload_name
from numapin.model.request import NOTHING, Request
from numapin.model.results import Json


def request_of(pod: Json) -> Request:
    """Its containers are named as their claims are. A device plugin chooses their devices."""
    metadata, spec = pod["metadata"], pod["spec"]
    namespace, name = metadata.get("namespace", "default"), metadata["name"]
    plain = {
        "metadata": {"annotations": metadata.get("annotations")},
        "spec": {
            kind: list(map(_container, spec.get(kind, ())))
            for kind in ("initContainers", "containers")
        },
    }
    (request,) = PodReader([]).read(Field(plain, Source(f"pod {name}")), "pod")
    containers = tuple(
        one._replace(
            name=workload_name(namespace, name, one.name),
            memory_bytes=one.memory_bytes if request.qos == "Guaranteed" else 0,
            devices=NOTHING,
        )
        for one in request.containers
    )
    return request._replace(name=workload_name(namespace, name, ""), containers=containers)


def _container(container: Json) -> Json:
    """The API server has checked it, so what is written in other keys is no misspelling."""
    resources = {
        kind: {key: _amount(key, amount) for key, amount in amounts.items()}
        for kind, amounts in container.get("resources", {}).items()
        if kind in ("requests", "limits")
    }
    return {
        "name": container["name"],
        "restartPolicy": container.get("restartPolicy"),
        "resources": resources,
    }


def _amount(resource: str, amount: str) -> str:
    """A bare number of bytes is meant, however small."""
    return f"{amount}B" if resource == "memory" and amount.isdecimal() else amount
