"""Turns file events into the names of the workloads to look at."""

import os
import time
from collections.abc import Callable

from numapin.host import cgroups
from numapin.integrations.libvirt import domains
from numapin.ledger.mirror import Mirror
from numapin.service import wakeups
from numapin.usecases.site import Site

FOLDER_CHANGES = wakeups.CLOSE_WRITE | wakeups.MOVED | wakeups.DELETE
PARENT_CHANGES = wakeups.CREATE | wakeups.DELETE | wakeups.MODIFY
DOMAIN_LEVELS = ("/run", "/run/libvirt", f"/{domains.STATUS}")
MOUNT = f"/{cgroups.ROOT}"


class Watches:
    def __init__(self, site: Site, on_claim: Callable[[], None]) -> None:
        self._on_claim = on_claim
        self._site, self._mirror, self._inotify = site, Mirror(site.run_dir), wakeups.Inotify()
        self._folders: dict[str, str] = {}  # by workload
        self._names: dict[str, str] = {}  # by folder
        # The workloads whose grants last as long as a container's bundle, or a pod's cgroup.
        self._bundles: dict[str, str] = {}
        self._pods: dict[str, set[str]] = {}
        self._resting: dict[str, float] = {}
        self._inotify.watch(self._mirror.folder, FOLDER_CHANGES)

    def fileno(self) -> int:
        return self._inotify.fileno()

    def follow_all(self) -> None:
        self._inotify.forget_missing()
        self._bundles, self._pods = {}, {}
        self._inotify.watch(self._site.workloads_dir, FOLDER_CHANGES)
        for name in {*self._mirror.names(), *self._folders}:
            self.follow(name)

    def follow(self, name: str) -> str | None:
        """Returns its cgroup, if it has one."""
        claim = self._mirror.get(name)
        cgroup = claim.cgroup if claim else None
        if (
            (old := self._folders.pop(name, None))
            and old != f"{MOUNT}{cgroup}"
            and self._names.get(old) == name
        ):
            del self._names[old]
            self._inotify.forget(old)
            self._inotify.forget(f"{old}/cgroup.events")
        if claim and claim.kind == "container" and claim.keep:
            self._bundles[claim.keep] = name
            self._inotify.watch(claim.keep, wakeups.DELETE_SELF)
        if claim and claim.kind == "pod" and claim.keep:
            self._pods.setdefault(claim.keep, set()).add(name)
            self._inotify.watch(os.path.dirname(claim.keep), PARENT_CHANGES)
        if claim and claim.kind == "vm":
            self._follow_domains()
        if cgroup:
            self._folders[name] = folder = MOUNT + cgroup
            self._names[folder] = name
            # Writes show on the folder. What the kernel itself announces needs the file's inode.
            self._inotify.watch(folder, wakeups.MODIFY)
            self._inotify.watch(f"{folder}/cgroup.events", wakeups.MODIFY)
            # A restarted unit gets a new cgroup under the old name.
            self._inotify.watch(os.path.dirname(folder), PARENT_CHANGES)
        return cgroup

    def _follow_domains(self) -> None:
        """libvirt makes its folders only when it first starts, so each level is watched."""
        for folder in DOMAIN_LEVELS:
            self._inotify.watch(folder, wakeups.CREATE | wakeups.MOVED)

    def rest(self, name: str, seconds: float) -> None:
        """A repair that failed has made events of its own, which must not set off the next."""
        self._resting[name] = time.monotonic() + seconds

    def read(self) -> tuple[set[str], bool]:
        """The workloads that something happened to, and whether to look at everything."""
        touched: set[str | None] = set()
        written: set[str] = set()
        everything = False
        for path, entry in self._inotify.read():
            if path is None or path == self._site.workloads_dir:
                everything = True
            elif path in DOMAIN_LEVELS:
                if f"{path}/{entry}" in DOMAIN_LEVELS:
                    self._follow_domains()
                everything |= path == DOMAIN_LEVELS[-1] and entry.endswith(".xml")
            elif path in self._bundles:
                touched.add(self._bundles.pop(path))
                self._inotify.forget(path)
            elif f"{path}/{entry}" in self._pods:
                touched.update(self._pods.pop(f"{path}/{entry}"))
            elif path == self._mirror.folder:
                self._on_claim()
                name, suffix = os.path.splitext(entry)
                cgroup = self.follow(name) if suffix == ".json" else None
                if cgroup and not cgroups.populated(cgroup):  # it ended before the watch began
                    touched.add(name)
            elif path in self._names:
                written.add(self._names[path])
            elif path.endswith("/cgroup.events"):
                touched.add(self._names.get(os.path.dirname(path)))
            elif entry.startswith("cpuset."):  # of a parent
                written.update(
                    name for inner, name in self._names.items() if cgroups.inside(inner, path)
                )
            else:
                touched.add(self._names.get(f"{path}/{entry}"))
        now = time.monotonic()
        self._resting = {name: until for name, until in self._resting.items() if until > now}
        return set(filter(None, touched)) | (written - self._resting.keys()), everything
