"""systemd over D-Bus: the seam's Units, on a real host."""

import os
from _thread import allocate_lock  # threading would slow down every start
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from numapin.host import cgroups
from numapin.host.seam import UNIT_PROPERTIES
from numapin.host.tree import LIVE
from numapin.host.waiting import wait_until
from numapin.model.errors import HostCannot, NoSuchUnit
from numapin.model.idset import IdSet

SERVICE = "org.freedesktop.systemd1"
ROOT = "/org/freedesktop/systemd1"
UNSET = (1 << 64) - 1
TIMEOUT = 120  # a change of memory nodes returns only once the pages have moved
OF_ANY_UNIT = ("LoadState", "ActiveState", "SubState", "Job", "FragmentPath", "DropInPaths")
PERIOD = 100_000  # of a quota, unless the unit sets its own
OWN_SOCKET = "/run/systemd/private"
RUNNING_BUSES = [f"/run/systemd/units/invocation:{bus}.service" for bus in ("dbus", "dbus-broker")]
IO_LIMITS = ("IOReadBandwidthMax", "IOWriteBandwidthMax", "IOReadIOPSMax", "IOWriteIOPSMax")


def _property(file: str, value: str) -> tuple[str, tuple[str, Any]]:
    if file.startswith("cpuset."):
        return UNIT_PROPERTIES[file], ("ay", IdSet.parse(value).to_bytes())
    if file == "cpu.max" and value:
        quota, period = map(int, value.split())
        return UNIT_PROPERTIES[file], ("t", quota * 1_000_000 // period)
    return UNIT_PROPERTIES[file], ("t", int(value) if value else UNSET)


def _drop_in(unit: str, file: str) -> str:
    name = UNIT_PROPERTIES[file].removesuffix("PerSecUSec")
    return f"/run/systemd/system.control/{unit}.d/50-{name}.conf"


def _connect() -> Any:
    """Early in a boot the bus waits for units that wait for us, so root asks systemd directly.

    Not always, since systemd sends every signal that it has down a direct connection.
    """
    from jeepney.io import blocking

    if os.geteuid() or any(map(os.path.lexists, RUNNING_BUSES)):
        return blocking.open_dbus_connection("SYSTEM", auth_timeout=30)

    class Direct(blocking.DBusConnection):  # type: ignore[misc]
        def __init__(self) -> None:
            """Without the greeting that only a bus answers."""
            blocking.DBusConnectionBase.__init__(self, blocking.prep_socket(OWN_SOCKET, timeout=30))
            self._filters = blocking.MessageFilters()

    return Direct()


class Systemd:
    def __init__(self) -> None:
        self._bus: Any = None
        self._turn = allocate_lock()  # the daemon's threads share the connection

    def close(self) -> None:
        if self._bus:
            self._bus.close()
            self._bus = None

    def _exchange(self, call: Any) -> Any:
        if self._bus:
            try:
                return self._bus.send_and_get_reply(call, timeout=TIMEOUT)
            except BrokenPipeError:  # the bus has restarted since, so nothing was sent
                self.close()
        self._bus = _connect()
        return self._bus.send_and_get_reply(call, timeout=TIMEOUT)

    def _call(self, path: str, interface: str, method: str, signature: str, *body: Any) -> Any:
        from jeepney import DBusAddress, HeaderFields, MessageType, new_method_call

        call = new_method_call(
            DBusAddress(path, SERVICE, interface), method, signature or None, body
        )
        with self._turn:
            try:
                reply = self._exchange(call)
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

    def _get(self, unit: str, name: str) -> Any:
        return self._variant(unit, name)[1]

    def _variant(self, unit: str, name: str) -> Any:
        label = "".join(c if c.isascii() and c.isalpha() else f"_{ord(c):02x}" for c in unit)
        path = f"{ROOT}/unit/{label}"
        kind = "Unit" if name in OF_ANY_UNIT else unit.rpartition(".")[2].title()
        return self._call(
            path, "org.freedesktop.DBus.Properties", "Get", "ss", f"{SERVICE}.{kind}", name
        )

    def exists(self, unit: str) -> bool:
        return bool(self._get(unit, "LoadState") != "not-found")

    def cgroup_of(self, unit: str) -> str:
        return str(self._get(unit, "ControlGroup"))

    def main_pid(self, service: str) -> int:
        return int(self._get(service, "MainPID"))

    def files_of(self, unit: str) -> list[str]:
        return [self._get(unit, "FragmentPath"), *self._get(unit, "DropInPaths")]

    def root_of(self, service: str) -> str:
        root = self._get(service, "RootDirectory") or self._get(service, "RootImage")
        return str(root) if root and not self._get(service, "RootDirectoryStartOnly") else ""

    def is_running(self, service: str) -> bool:
        return bool(self._get(service, "SubState") == "running")

    def is_busy(self, unit: str) -> bool:
        # The job first: one that ends between the two questions shows in the state.
        if self._get(unit, "Job")[0]:
            return True
        return self._get(unit, "ActiveState") not in ("inactive", "failed")

    def settings(self, unit: str, files: Iterable[str]) -> dict[str, str]:
        found = {}
        for file in files:
            value = self._get(unit, UNIT_PROPERTIES[file])
            if file.startswith("cpuset."):
                found[file] = str(IdSet(int.from_bytes(value, "little")))
            elif file == "cpu.max" and value != UNSET:
                found[file] = f"{value * PERIOD // 1_000_000} {PERIOD}"
            else:
                found[file] = "" if value == UNSET else str(value)
        return found

    def set(self, unit: str, settings: Mapping[str, str]) -> None:
        properties = [_property(file, value) for file, value in settings.items()]
        self._manager("SetUnitProperties", "sba(sv)", unit, True, properties)
        # After its answer it rewrites the cgroups beside the unit, and only then answers again.
        self._get(unit, "LoadState")

    def drop_ins(self, unit: str, files: Iterable[str]) -> list[str]:
        return [file for file in files if os.path.exists(_drop_in(unit, file))]

    def remove_drop_ins(self, unit: str, files: Iterable[str]) -> None:
        for file in files:
            with suppress(OSError):
                os.unlink(_drop_in(unit, file))
                os.rmdir(os.path.dirname(_drop_in(unit, file)))

    def _await_job(self, unit: str) -> None:
        if not wait_until(lambda: not self._get(unit, "Job")[0], TIMEOUT):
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

    def _taken_from(self, owner: str, pid: int) -> list[tuple[str, Any]]:
        """The limits that a cgroup's files show are among the settings. These are the rest."""
        names = ["DevicePolicy", "DeviceAllow", "IPAddressDeny"]
        if cgroups.read(cgroups.of_pid(pid, LIVE) or "/", "io.max", LIVE):
            names += IO_LIMITS
        taken = {name: self._variant(owner, name) for name in names}
        if taken["IPAddressDeny"][1]:
            taken["IPAddressAllow"] = self._variant(owner, "IPAddressAllow")
        if owner.endswith(".scope"):
            # A login's scope also ends because they have left it, and that must not end them.
            taken["PartOf"] = ("as", [owner])
        elif self._get(owner, "KillMode") in ("control-group", "mixed"):
            taken["StopPropagatedFrom"] = ("as", [owner])
            taken["TimeoutStopUSec"] = self._variant(owner, "TimeoutStopUSec")
        return [(name, variant) for name, variant in taken.items() if variant[1]]

    def start_slice(self, unit: str, settings: Mapping[str, str]) -> None:
        self._start(unit, settings)

    def start_around(
        self, pids: Sequence[int], cgroup: str, settings: Mapping[str, str], owner: str | None
    ) -> None:
        parent, _, unit = cgroup[1:].rpartition("/")
        more = self._taken_from(owner, pids[0]) if owner else []
        if unit.endswith(".slice"):
            self._start(unit, settings)
            parent, unit, settings = unit, unit.removesuffix(".slice") + ".scope", {}
        self._start(unit, settings, ("Slice", ("s", parent)), ("PIDs", ("au", list(pids))), *more)

    def stop(self, unit: str) -> None:
        """Mode "fail" yields to any start that is under way."""
        with suppress(NoSuchUnit):
            self._manager("StopUnit", "ss", unit, "fail")
            self._await_job(unit)

    def reload(self) -> None:
        self._manager("Reload", "")
