"""systemd: units, their cgroups, and the properties that it writes there."""

from contextlib import suppress
from dataclasses import dataclass, field

from numapin.host.seam import UNIT_PROPERTIES
from numapin.model.errors import HostCannot, NoSuchUnit
from tests.sim.cgroups import LIMITS


@dataclass
class Unit:
    name: str
    slice: str  # its parent's cgroup
    written: dict = field(default_factory=dict)  # the properties in its unit file
    transient: bool = False
    properties: dict = field(default_factory=dict)
    drop_ins: dict = field(default_factory=dict)
    state: str = "inactive"
    main_pid: int = 0
    stops_with: str | None = None

    @property
    def cgroup(self):
        return f"{self.slice}/{self.name}"


class Systemd:
    def __init__(self, cgroups, processes, step):
        self._cgroups, self._processes, self._step = cgroups, processes, step
        self.units, self.journal = {}, []

    def load(self, name, parent="/system.slice", transient=False, **written):
        unit = Unit(name, parent, written, transient, dict(written))
        return self.units.setdefault(name, unit)

    def realize(self, unit):
        """It only logs what the kernel refuses."""
        cgroup = self._cgroups.make(unit.cgroup)
        for file in (file for file, value in unit.properties.items() if value):
            level = cgroup.parent
            while level:
                level.enabled.add(file.partition(".")[0])
                level = level.parent
        for file in UNIT_PROPERTIES:
            if cgroup.has(file.partition(".")[0]):
                try:
                    value = unit.properties.get(file) or LIMITS.get(file, "")
                    self._cgroups.write(unit.cgroup, file, value)
                except OSError as error:
                    self.journal.append(f"{unit.name}: Failed to set {file}: {error.strerror}")

    def activate(self, unit, state="active"):
        if unit.slice:
            self.load(unit.slice[1:], "", transient=True).state = "active"
        unit.state = state
        self.realize(unit)

    def deactivate(self, unit):
        unit.state, unit.main_pid = "inactive", 0
        if cgroup := self._cgroups.get(unit.cgroup):
            for one in reversed(list(cgroup.walk())):
                with suppress(OSError):
                    self._cgroups.remove(one.path)
        if unit.transient:
            del self.units[unit.name]

    def collect(self):
        """A scope ends with its last process, and a service with its main one."""
        for unit in list(self.units.values()):
            if unit.state == "active" and not unit.name.endswith(".slice"):
                is_empty = not self._cgroups.get(unit.cgroup).populated
                if is_empty or (unit.main_pid and unit.main_pid not in self._processes):
                    self.deactivate(unit)

    # The seam's Units.

    def exists(self, unit):
        return unit in self.units

    def cgroup_of(self, unit):
        return self.units[unit].cgroup if self.is_busy(unit) else ""

    def main_pid(self, service):
        return self.units[service].main_pid if service in self.units else 0

    def files_of(self, unit):
        return [f"/etc/systemd/system/{unit}"]

    def root_of(self, service):
        return ""

    def is_running(self, service):
        return service in self.units and self.units[service].state == "active"

    def is_busy(self, unit):
        return unit in self.units and self.units[unit].state != "inactive"

    def settings(self, unit, files):
        properties = self.units[unit].properties if unit in self.units else {}
        return {file: properties.get(file, "") for file in files}

    def set(self, unit, settings):
        self._step(f"set {', '.join(settings)} of {unit}")
        if unit not in self.units:
            raise NoSuchUnit(f"systemd refused SetUnitProperties: Unit {unit} not found.")
        one = self.units[unit]
        one.properties |= settings
        if not one.transient:
            one.drop_ins |= settings
        if self._cgroups.get(one.cgroup):
            self.realize(one)

    def drop_ins(self, unit, files):
        return [file for file in files if unit in self.units and file in self.units[unit].drop_ins]

    def remove_drop_ins(self, unit, files):
        self._step(f"remove drop-ins of {unit}", can_fail=False)
        for file in self.drop_ins(unit, files):
            del self.units[unit].drop_ins[file]

    def _start(self, name, parent, settings):
        self._step(f"start {name}")
        if name in self.units:
            raise HostCannot(f"systemd refused StartTransientUnit: Unit {name} was already loaded")
        self.activate(unit := self.load(name, parent, transient=True, **settings))
        return unit

    def start_slice(self, unit, settings):
        self._start(unit, "", settings)

    def start_around(self, pids, cgroup, settings, owner):
        parent, _, name = cgroup.rpartition("/")
        if name.endswith(".slice"):
            self._start(name, "", settings)
            parent, name, settings = cgroup, name.removesuffix(".slice") + ".scope", {}
        scope = self._start(name, parent, settings)
        scope.stops_with = owner
        for pid in (pid for pid in pids if pid in self._processes):
            self._cgroups.attach(self._processes[pid], self._cgroups.get(scope.cgroup))
        self.collect()

    def stop(self, unit):
        self._step(f"stop {unit}")
        if one := self.units.get(unit):
            for inner in [inner for inner in self.units.values() if inner.slice == one.cgroup]:
                self.deactivate(inner)
            self.deactivate(one)

    def reload(self):
        for unit in self.units.values():
            if not unit.transient:
                unit.properties = unit.written | unit.drop_ins
            if unit.state != "inactive":
                self.realize(unit)
