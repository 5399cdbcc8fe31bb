"""Runs under Nova's own Python. Answers each line of JSON with numa_fit_instance_to_host."""

import itertools
import json
import logging
import signal
import sys
import time
from contextlib import suppress
from unittest import mock

from nova import objects

objects.register_all()

from nova.pci import stats  # noqa: E402
from nova.virt import hardware  # noqa: E402


def host_cell(node):
    """Nova counts its smallest pages as all the memory that is not huge."""
    pages = [
        objects.NUMAPagesTopology(size_kb=int(kib), total=total, used=0, reserved=0)
        for kib, total in node["pages"].items()
    ]
    return objects.NUMACell(
        id=node["id"],
        socket=node["socket"],
        cpuset=set(node["shared"]),
        pcpuset=set(node["dedicated"]),
        pinned_cpus=set(node["pinned"]),
        siblings=[set(core) for core in node["cores"]],
        memory=node["pages"]["4"] // 256,
        mempages=pages,
        cpu_usage=0,
        memory_usage=0,
    )


def arguments(case):
    host = objects.NUMATopology(cells=list(map(host_cell, case["nodes"])))
    flavor = objects.Flavor(vcpus=case["vcpus"], memory_mb=case["mib"], extra_specs=case["spec"])
    guest = hardware.numa_get_constraints(flavor, objects.ImageMeta.from_dict({}))
    if not case["devices"]:
        return host, guest, None
    pools = stats.PciDeviceStats(host)
    pools.pools = [
        {"product_id": name, "numa_node": node, "count": count}
        for name, node, count in case["pools"]
    ]
    policy = case["spec"]["hw:pci_numa_affinity_policy"]
    requests = [
        objects.InstancePCIRequest(
            count=count, spec=[{"product_id": name}], numa_policy=policy, request_id=None
        )
        for name, count in case["devices"].items()
    ]
    return host, guest, None, None, requests, pools


def without_its_cache(case):
    """The same function, given one permutation for each call."""
    count = len(arguments(case)[1])
    for order in itertools.permutations(range(len(case["nodes"])), count):
        given = arguments(case)
        one = [[given[0].cells[at] for at in order]]
        with mock.patch.object(hardware.itertools, "permutations", return_value=one):
            if hardware.numa_fit_instance_to_host(*given):
                return True
    return False


def timed(case):
    """`fits` is null if it ran out of time."""
    given, fits = arguments(case), None
    signal.alarm(case.get("patience", 0))
    began = time.perf_counter()
    with suppress(KeyboardInterrupt):
        fits = hardware.numa_fit_instance_to_host(*given) is not None
    signal.alarm(0)
    return {"fits": fits, "seconds": time.perf_counter() - began}


logging.disable()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for line in sys.stdin:
    case = json.loads(line)
    answer = {"fits": without_its_cache(case)} if case.get("uncached") else timed(case)
    print(json.dumps(answer), flush=True)
