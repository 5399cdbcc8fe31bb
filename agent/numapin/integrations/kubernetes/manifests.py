"""Pod manifests, and the objects that wrap them, as requests."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from numapin.inputs.documents import Field, fold, near_miss
from numapin.inputs.request import (
    ANNOTATION,
    SETTINGS,
    add_hugepages,
    check_settings,
    read_settings,
)
from numapin.integrations.kubernetes import crio, kubevirt
from numapin.integrations.kubernetes.templates import Template, is_pod_spec, templates_in
from numapin.model.errors import likely
from numapin.model.names import parse_name
from numapin.model.quantity import parse_manifest_bytes, parse_millicpus
from numapin.model.request import Qos, Request, Role

MAX_CONTAINERS = 256
WITH_PODS = {
    fold(kind)
    for kind in "Pod PodTemplate Deployment DeploymentConfig StatefulSet DaemonSet ReplicaSet "
    "ReplicationController Job CronJob".split()
}
COMPUTE = ("cpu", "memory")


class Resources(NamedTuple):
    """One of `requests` and `limits`."""

    compute: dict[str, int]
    hugepages: dict[int, int]
    devices: dict[str, int]

    def over(self, defaults: "Resources") -> "Resources":
        return Resources(
            defaults.compute | self.compute,
            defaults.hugepages | self.hugepages,
            defaults.devices | self.devices,
        )


def _resources(field: Field | None) -> Resources:
    found = Resources({}, {}, {})
    for key, amount in field.entries().items() if field else ():
        name = key.lower()
        if name in found.compute:
            raise amount.error(f"{name} is given twice", "keep one")
        if name in COMPUTE:
            parse = parse_millicpus if name == "cpu" else parse_manifest_bytes
            found.compute[name] = amount.parsed(parse)
        elif name.startswith("hugepages-"):
            add_hugepages(found.hugepages, amount._replace(value=name[10:]), amount)
        elif "/" in name:
            found.devices[key] = amount.integer(0, 65536)
        elif name not in ("ephemeral-storage", "storage"):
            known = (*COMPUTE, "hugepages-2Mi", "hugepages-1Gi", "ephemeral-storage")
            raise amount.error("unknown resource", likely(name, known))
    return found


def _objects(document: Field) -> Iterator[tuple[str, dict[str, Field], Field]]:
    top = document.table(("kind", "metadata", "spec", "items"), others=True)
    kind = fold(top["kind"].text()) if "kind" in top else ""
    if kind != "limitrange" and near_miss(kind, ["limitrange"]):
        raise top["kind"].error("unknown kind", "did you mean 'LimitRange'?")
    if kind.endswith("list"):
        for item in top["items"].items() if "items" in top else ():
            yield from _objects(item)
    else:
        yield kind, top, document


def _metadata(top: Mapping[str, Field]) -> dict[str, Field]:
    keys = ("name", "generateName", "namespace", "annotations")
    return top["metadata"].table(keys, others=True) if "metadata" in top else {}


def annotated_settings(annotations: Field, container: str | None = None) -> dict[str, Field]:
    return dict(crio.settings(annotations, container)) | {
        field._replace(value=key[len(ANNOTATION) :]).choice(SETTINGS): field
        for key, field in annotations.entries().items()
        if key.startswith(ANNOTATION)
    }


def _name(top: Mapping[str, Field], default: str) -> str:
    metadata = _metadata(top)
    named = metadata.get("name") or metadata.get("generateName")
    return named.parsed(lambda text: parse_name(text.rstrip("-"))) if named else default


def _namespace(top: Mapping[str, Field]) -> str:
    field = _metadata(top).get("namespace")
    return field.text() if field else ""


def _only_template(at: Field) -> Template:
    """Of Kubernetes' own kinds, where a misspelt key can be told."""
    keys = ("metadata", "spec", "template", "jobTemplate", "containers", "initContainers")
    around = []
    while "containers" not in (table := at.table(keys, others=True)):
        inner = table.get("spec") or table.get("template") or table.get("jobTemplate")
        if not inner or not isinstance(inner.value, dict):
            raise at.error("no containers here", "check the indentation of containers:")
        around.append(at)
        at = inner
    return Template(at, tuple(around), ())


def _with_annotations(request: Request, around: Iterable[Field], at: Field) -> Request:
    settings: dict[str, Field] = {}
    for holder in around:
        if annotations := _metadata(holder.table(("metadata",), others=True)).get("annotations"):
            settings |= annotated_settings(annotations)
    changes = read_settings(settings)
    request = request._replace(**changes | {"spec": {**request.spec, **changes.get("spec", {})}})
    check_settings(request, at)
    return request


def _qos(parts: list[tuple[str, Resources, Resources]]) -> tuple[Qos, str]:
    if not any(any(r.compute.values()) or any(m.compute.values()) for _, r, m in parts):
        return "BestEffort", "no container has a CPU or memory request or limit"
    for name, requests, limits in parts:
        for resource in COMPUTE:
            if not limits.compute.get(resource):
                return "Burstable", f"container {name} has no {resource} limit"
            if requests.compute[resource] != limits.compute[resource]:
                return "Burstable", f"container {name} requests less {resource} than its limit"
    return "Guaranteed", "every container's CPU and memory requests equal its limits"


class PodReader:
    def __init__(self, documents: list[Field]) -> None:
        self.passed_over: list[str] = []
        self._defaults: list[tuple[str, Resources, Resources]] = []
        for document in documents:
            for kind, top, _ in _objects(document):
                if kind == "limitrange" and "spec" in top:
                    self._add_defaults(_namespace(top), top["spec"])

    def _add_defaults(self, namespace: str, spec: Field) -> None:
        ranges = spec.table(("limits",)).get("limits")
        for entry in ranges.items() if ranges else ():
            keys = ("type", "default", "defaultRequest", "max", "min", "maxLimitRequestRatio")
            table = entry.table(keys)
            if "type" not in table or fold(table["type"].text()) == "container":
                # The API server completes a LimitRange in this way when it stores one.
                limits = _resources(table.get("default")).over(_resources(table.get("max")))
                requests = _resources(table.get("defaultRequest")).over(limits)
                requests = requests.over(_resources(table.get("min")))
                self._defaults.append((namespace, requests, limits))

    def read(self, document: Field, default_name: str) -> list[Request]:
        requests = []
        for kind, top, at in _objects(document):
            if not kind or kind in WITH_PODS:
                name = _name(top, default_name)
                requests.append(self._pod(_only_template(at), name, _namespace(top)))
            elif kind != "limitrange":
                # What looks like a pod in a policy is a pattern for one.
                found = [] if kind.endswith("policy") else self._in_wrapper(top, at, default_name)
                if not found:
                    named = _metadata(top).get("name")
                    self.passed_over.append(f"{top['kind'].text()} {named.value if named else ''}")
                requests += found
        return requests

    def _in_wrapper(self, top: Mapping[str, Field], at: Field, default_name: str) -> list[Request]:
        is_machine = "kubevirt.io/" in str(at.value.get("apiVersion"))
        templates = templates_in(at, kubevirt.is_machine_spec if is_machine else is_pod_spec)
        name = _name(top, default_name) if templates else ""
        return [
            _with_annotations(kubevirt.read_machine(one.spec, name + ending), one.around, one.spec)
            if is_machine
            else self._pod(one, name + ending, _namespace(top))
            for ending, one in templates.items()
        ]

    def _pod(self, template: Template, name: str, namespace: str) -> Request:
        keys = ("containers", "initContainers", "resources", "resourceClaims")
        table = template.spec.table(keys, others=True)
        if "resources" in table and table["resources"].value:
            raise table["resources"].error(
                "pod-level resources are not supported", "give each container its own"
            )
        inits = table["initContainers"].items() if "initContainers" in table else []
        fields = [*inits, *table["containers"].items()]
        if not len(inits) < len(fields) <= MAX_CONTAINERS:
            raise table["containers"].error(f"a pod has from 1 to {MAX_CONTAINERS} containers")
        parts = [self._container(f, i < len(inits), namespace) for i, f in enumerate(fields)]
        qos, reason = _qos([(part.name, requests, limits) for part, requests, limits in parts])
        containers = tuple(part._replace(qos=qos) for part, _, _ in parts)
        claims = table["resourceClaims"].items() if "resourceClaims" in table else []
        names = (claim.entries().get("name", claim).text() for claim in claims)
        unplanned = tuple(f"the resource claim {one}" for one in names)
        pod = Request(name, qos=qos, qos_reason=reason, containers=containers, unplanned=unplanned)
        return _with_annotations(pod, template.around, template.spec)

    def _container(
        self, field: Field, init: bool, namespace: str
    ) -> tuple[Request, Resources, Resources]:
        table = field.table(
            ("name", "resources", "restartPolicy", "requests", "limits"), others=True
        )
        if misplaced := table.get("requests") or table.get("limits"):
            raise misplaced.error("this belongs under resources", "indent it there")
        given = (
            table["resources"].table(("requests", "limits", "claims"))
            if "resources" in table
            else {}
        )
        limits = _resources(given.get("limits"))
        # A container's own limit is its request, ahead of any LimitRange's default request.
        requests = _resources(given.get("requests")).over(limits)
        for scope, default_requests, default_limits in self._defaults:
            if not scope or not namespace or scope == namespace:
                requests, limits = requests.over(default_requests), limits.over(default_limits)
        for resource, limit in limits.compute.items():
            if limit and requests.compute[resource] > limit:
                raise table["resources"].error(
                    f"the {resource} request is above its limit", "lower it, or raise the limit"
                )
        role: Role = "app"
        if init:
            always = "restartPolicy" in table and fold(table["restartPolicy"].text()) == "always"
            role = "sidecar" if always else "init"
        request = Request(
            table["name"].parsed(parse_name) if "name" in table else f"container-{field.path[-1]}",
            millicpus=requests.compute.get("cpu", 0),
            limit_millicpus=limits.compute.get("cpu", 0),
            memory_bytes=requests.compute.get("memory", 0),
            hugepages={page: size for page, size in requests.hugepages.items() if size},
            devices={pool: count for pool, count in requests.devices.items() if count},
            role=role,
        )
        return request, requests, limits
