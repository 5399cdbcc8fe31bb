"""KubeVirt's virtual machines, as guests."""

from collections import Counter
from collections.abc import Mapping
from math import prod
from typing import Any

from numapin.inputs.documents import Field
from numapin.inputs.request import overlay
from numapin.model import flavor
from numapin.model.quantity import parse_manifest_bytes, parse_millicpus
from numapin.model.request import Request


def is_machine_spec(table: Mapping[str, Any]) -> bool:
    return isinstance(table.get("domain"), dict)


def _at(field: Field, *keys: str) -> Field:
    """Its value is None where a key is missing."""
    for key in keys:
        field = field.entries().get(key) or field.child(key, None)
    return field


def _first(*fields: Field) -> Field | None:
    return next((field for field in fields if field.value is not None), None)


def _is_on(field: Field) -> bool:
    return field.value is not None and field.flag()


def _vcpus(domain: Field) -> int:
    levels = (_at(domain, "cpu", level) for level in ("sockets", "cores", "threads"))
    if counts := [level.integer(1, 4096) for level in levels if level.value is not None]:
        return prod(counts)
    amount = _first(*(_at(domain, "resources", kind, "cpu") for kind in ("limits", "requests")))
    return -(-amount.parsed(parse_millicpus) // 1000) if amount else 1


def read_machine(spec: Field, name: str) -> Request:
    domain = _at(spec, "domain")
    resources = (_at(domain, "resources", kind, "memory") for kind in ("requests", "limits"))
    if not (memory := _first(_at(domain, "memory", "guest"), *resources)):
        raise domain.error("it gives no memory", "an instance type is not read: give memory.guest")
    is_dedicated = _is_on(_at(domain, "cpu", "dedicatedCpuPlacement"))
    keys = {flavor.NODES: "1", flavor.CPU_POLICY: "dedicated" if is_dedicated else "shared"}
    if _is_on(_at(domain, "cpu", "isolateEmulatorThread")):
        keys[flavor.EMULATOR_POLICY] = "isolate"
    if page := _first(_at(domain, "memory", "hugepages", "pageSize")):
        keys[flavor.PAGE_SIZE] = page.text()
    devices, unplanned = Counter[str](), []
    for kind in ("gpus", "hostDevices", "interfaces"):
        for device in _at(domain, "devices", kind).items():
            if resource := _first(_at(device, "deviceName")):
                devices[resource.text()] += 1
            elif kind != "interfaces" or "sriov" in device.entries():
                unplanned.append(f"the device {_at(device, 'name').text()}")
    table = {
        "cpus": _vcpus(domain),
        "memory": memory.parsed(parse_manifest_bytes),
        "devices": dict(devices),
        "spec": keys,
    }
    return overlay(Request(name, unplanned=tuple(unplanned)), domain._replace(value=table))
