"""A cluster's pods, as the requests that their nodes will be asked for."""

from numapin.inputs.documents import Field, Source
from numapin.integrations.kubernetes.manifests import COMPUTE, PodReader
from numapin.integrations.kubernetes.nri import workload_name
from numapin.model.request import NOTHING, Qos, Request
from numapin.model.results import Json


def request_of(pod: Json) -> Request:
    """Its containers are named as their claims are. A device plugin chooses their devices."""
    metadata, spec = pod["metadata"], pod["spec"]
    namespace, name = metadata.get("namespace", "default"), metadata["name"]
    if whole := _resources(spec):
        spec = _with_pods_amounts(spec, whole)
    plain = {
        "metadata": {"annotations": metadata.get("annotations")},
        "spec": {
            kind: list(map(_container, spec.get(kind, ())))
            for kind in ("initContainers", "containers")
        },
    }
    (request,) = PodReader([]).read(Field(plain, Source(f"pod {name}")), "pod")
    qos = _qos_of(whole) if whole else request.qos
    containers = tuple(
        one._replace(
            qos=qos,
            name=workload_name(namespace, name, one.name),
            memory_bytes=one.memory_bytes if qos == "Guaranteed" else 0,
            devices=NOTHING,
        )
        for one in request.containers
    )
    return request._replace(name=workload_name(namespace, name, ""), qos=qos, containers=containers)


def _qos_of(whole: Json) -> Qos:
    """Resources of the whole pod settle its class, whatever its containers have."""
    limits, requests = whole.get("limits", {}), whole.get("requests", {})
    is_fixed = all(
        key in limits and requests.get(key, limits[key]) == limits[key] for key in COMPUTE
    )
    return "Guaranteed" if is_fixed else "Burstable"


def _with_pods_amounts(spec: Json, whole: Json) -> Json:
    """The kubelet gives them to each container with none, and numapin to one at a time."""
    given, is_taken = {"initContainers": list[Json](), "containers": list[Json]()}, False
    for kind, containers in given.items():
        for container in spec.get(kind, ()):
            if not is_taken and not _resources(container):
                container = {**container, "resources": whole}
                is_taken = kind == "containers" or container.get("restartPolicy") == "Always"
            containers.append(container)
    return given


def _resources(holder: Json) -> Json:
    return {
        kind: amounts
        for kind, amounts in (holder.get("resources") or {}).items()
        if kind in ("requests", "limits") and amounts
    }


def _container(container: Json) -> Json:
    """The API server has checked it, so what is written in other keys is no misspelling."""
    resources = {
        kind: {key: _amount(key, amount) for key, amount in amounts.items()}
        for kind, amounts in _resources(container).items()
    }
    return {
        "name": container["name"],
        "restartPolicy": container.get("restartPolicy"),
        "resources": resources,
    }


def _amount(resource: str, amount: str) -> str:
    """A bare number of bytes is meant, however small."""
    return f"{amount}B" if resource == "memory" and amount.isdecimal() else amount
