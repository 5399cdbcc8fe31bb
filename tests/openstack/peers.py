"""Nova and Placement from PyPI, in an environment of their own."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from numapin.model.quantity import MI
from numapin.plan.supply import Supply
from tests.lab.image import CACHE

PACKAGES = ("nova==34.0.0", "openstack-placement==16.0.0")
HERE = Path(__file__).parent


def python():
    folder = CACHE / "-".join(PACKAGES).replace("==", "-")
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/pip", "install", "--quiet", "--no-compile", *PACKAGES]
        subprocess.run(install, check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def case_for_nova(planner, request, holdings, shared):
    """The same free resources, as Nova sees a host. `shared` is its cpu_shared_set."""
    machine, supply = planner.machine, Supply(planner.inventory, holdings)
    nodes = []
    for at, node in enumerate(machine.nodes):
        dedicated, cores = node.cpus - shared, machine.cores_by_position[at]
        nodes.append(
            {
                "id": node.id,
                "socket": cores[0].socket,
                "shared": list(node.cpus & shared),
                "dedicated": list(dedicated),
                "pinned": list(dedicated & supply.held_cpus),
                "cores": [list(core.cpus) for core in cores if core.cpus <= dedicated],
                "pages": {
                    (page or 4096) >> 10: sizes[at] // (page or 4096)
                    for page, sizes in supply.memory.items()
                },
            }
        )
    pools = [
        [name, home, count]
        for name, stock in planner.inventory.stocks.items()
        for home in (None, *machine.position)
        if (count := sum(device.node == home for device in supply.free_devices(stock.devices)))
    ]
    spec = dict(request.spec)
    if spec.get("hw:mem_page_size", "").isdecimal():
        spec["hw:mem_page_size"] = str(int(spec["hw:mem_page_size"]) >> 10)
    amounts = {"vcpus": request.millicpus // 1000, "mib": request.memory_bytes // MI}
    return {
        "nodes": nodes,
        "pools": pools,
        "spec": spec,
        "devices": dict(request.devices),
    } | amounts


@contextmanager
def nova():
    """Yields a function from a case to Nova's answer."""
    command = [python(), "-W", "ignore", HERE / "ask_nova.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:

        def ask(case):
            print(json.dumps(case), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask
