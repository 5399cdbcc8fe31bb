"""Are its devices on its node?"""

from numapin.model.machine import Machine
from numapin.verify.check import SETTING, Check, Subject


def locality(subject: Subject, machine: Machine) -> Check:
    nodes = subject.cpu_nodes(machine)
    remote, unknown, details = list[str](), list[str](), list[str]()
    for address in (*subject.devices, *subject.near):
        if (device := machine.by_address.get(address)) is None:
            remote.append(f"{address} has vanished")
        elif (home := machine.home_of(device)) is None:
            unknown.append(address)
        else:
            (details if home in nodes else remote).append(f"{address} is on node {device.node}")
    summary = (
        f"{', '.join(remote)}; the CPUs are on {nodes.named('node')}"
        if remote
        else f"{', '.join(details)}, beside the CPUs"
    )
    check = Check.judged(
        "devices",
        SETTING,
        remote,
        summary,
        "free room on the device's node and place it again, or use a device of its own node",
    )
    if unknown:
        return check.unless_failed(
            f"the node of {', '.join(unknown)} is unknown", "give it in a pool of the config"
        )
    return check
