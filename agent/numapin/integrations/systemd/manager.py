"""systemd over D-Bus. Settings go in and out under their cgroup file names; "" is unset."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from numapin.enforce.files import wait_until
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet

SERVICE = "org.freedesktop.systemd1"
ROOT = "/org/freedesktop/systemd1"
UNSET = (1 << 64) - 1
TIMEOUT = 120  # a change of memory nodes returns only once the pages have moved
PROPERTIES = {
    "cpuset.cpus": "AllowedCPUs",
    "cpuset.mems": "AllowedMemoryNodes",
    "cpu.max": "CPUQuotaPerSecUSec",
    "cpu.weight": "CPUWeight",
    "memory.max": "MemoryMax",
}
OF_ANY_UNIT = ("LoadState", "ActiveState", "SubState", "Job")
PERIOD = 100_000


class NoSuchUnit(HostCannot):
    pass


def _property(file: str, value: str) -> tuple[str, tuple[str, Any]]:
    if file.startswith("cpuset."):
        return PROPERTIES[file], ("ay", IdSet.parse(value).to_bytes())
    if file == "cpu.max" and value:
        return PROPERTIES[file], ("t", int(value.split()[0]) * 1_000_000 // PERIOD)
    return PROPERTIES[file], ("t", int(value) if value else UNSET)


def _drop_in(unit: str, file: str) -> str:
    name = PROPERTIES[file].removesuffix("PerSecUSec")
    return f"/run/systemd/system.control/{unit}.d/50-{name}.conf"


def drop_ins(unit: str, files: Iterable[str]) -> list[str]:
    """The settings that already have a run-time drop-in."""
    return [file for file in files if os.path.exists(_drop_in(unit, file))]


def remove_drop_ins(unit: str, files: Iterable[str]) -> None:
    """Left in place, they would override edits to the unit until the next boot."""
    for file in files:
        with suppress(OSError):
            os.unlink(_drop_in(unit, file))
            os.rmdir(os.path.dirname(_drop_in(unit, file)))


class Systemd:
    def __init__(self) -> None:
        self._bus: Any = None

    def close(self) -> None:
        if self._bus:
            self._bus.close()
            self._bus = None

    def _call(self, path: str, interface: str, method: str, signature: str, *body: Any) -> Any:
        from jeepney import DBusAddress, HeaderFields, MessageType, new_method_call
        from jeepney.io.blocking import open_dbus_connection

        call = new_method_call(
            DBusAddress(path, SERVICE, interface), method, signature or None, body
        )
        try:
            self._bus = self._bus or open_dbus_connection("SYSTEM", auth_timeout=30)
            reply = self._bus.send_and_get_reply(call, timeout=TIMEOUT)
        except (OSError, ValueError) as error:
            self.close()
            raise HostCannot(
                f"cannot reach systemd over D-Bus: {error}", "install and start dbus"
            ) from error
        if reply.header.message_type is MessageType.error:
            missing = reply.header.fields[HeaderFields.error_name].endswith("NoSuchUnit")
            raise (NoSuchUnit if missing else HostCannot)(
                f"systemd refused {method}: {' '.join(reply.body)}", "see journalctl -e"
            )
        return reply.body[0] if reply.body else None

    def _manager(self, method: str, signature: str, *body: Any) -> Any:
        return self._call(ROOT, f"{SERVICE}.Manager", method, signature, *body)

    def get(self, unit: str, name: str) -> Any:
        label = "".join(c if c.isascii() and c.isalpha() else f"_{ord(c):02x}" for c in unit)
        path = f"{ROOT}/unit/{label}"
        kind = "Unit" if name in OF_ANY_UNIT else unit.rpartition(".")[2].title()
        return self._call(
            path, "org.freedesktop.DBus.Properties", "Get", "ss", f"{SERVICE}.{kind}", name
        )[1]

    def is_busy(self, unit: str) -> bool:
        """Running, or on its way up or down. A unit between two restarts counts."""
        # The job first: one that ends between the two questions shows in the state.
        if self.get(unit, "Job")[0]:
            return True
        return self.get(unit, "ActiveState") not in ("inactive", "failed")

    def settings(self, unit: str, files: Iterable[str]) -> dict[str, str]:
        found = {}
        for file in files:
            value = self.get(unit, PROPERTIES[file])
            if file.startswith("cpuset."):
                found[file] = str(IdSet(int.from_bytes(value, "little")))
            elif file == "cpu.max" and value != UNSET:
                found[file] = f"{value * PERIOD // 1_000_000} {PERIOD}"
            else:
                found[file] = "" if value == UNSET else str(value)
        return found

    def set(self, unit: str, settings: Mapping[str, str]) -> None:
        """Succeeds even where the kernel refuses, so read the result back."""
        properties = [_property(file, value) for file, value in settings.items()]
        self._manager("SetUnitProperties", "sba(sv)", unit, True, properties)

    def _await_job(self, unit: str) -> None:
        if not wait_until(lambda: not self.get(unit, "Job")[0], TIMEOUT):
            raise HostCannot(f"systemd did not finish with {unit}", "see systemctl list-jobs")

    def _start(self, unit: str, settings: Mapping[str, str], *more: tuple[str, Any]) -> None:
        properties = [
            ("Description", ("s", "Placed by numapin")),
            ("CollectMode", ("s", "inactive-or-failed")),
            *(_property(file, value) for file, value in settings.items() if value),
            *more,
        ]
        self._manager("StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", properties, [])
        self._await_job(unit)

    def start_around(self, pids: Sequence[int], cgroup: str, settings: Mapping[str, str]) -> None:
        """`cgroup` is a scope, or a slice that gets one inside it."""
        parent, _, unit = cgroup[1:].rpartition("/")
        if unit.endswith(".slice"):
            self._start(unit, settings)
            parent, unit, settings = unit, unit.removesuffix(".slice") + ".scope", {}
        self._start(unit, settings, ("Slice", ("s", parent)), ("PIDs", ("au", list(pids))))

    def stop(self, unit: str) -> None:
        """Only for what is empty. Mode "fail" yields to any start that is under way."""
        with suppress(NoSuchUnit):
            self._manager("StopUnit", "ss", unit, "fail")
            self._await_job(unit)

    def reload(self) -> None:
        self._manager("Reload", "")
