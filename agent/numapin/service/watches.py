"""Turns file events into the names of the workloads to look at."""

import os
import time
from collections.abc import Callable

from numapin.host import cgroups
from numapin.ledger.copies import public_copies
from numapin.lifecycle.site import Site
from numapin.service import wakeups
from numapin.workloads.kinds import kind_of

FOLDER_CHANGES = wakeups.CLOSE_WRITE | wakeups.MOVED | wakeups.DELETE
PARENT_CHANGES = wakeups.CREATE | wakeups.DELETE | wakeups.MODIFY
MOUNT = f"/{cgroups.ROOT}"


class Watches:
    def __init__(self, site: Site, on_claim: Callable[[], None]) -> None:
        self._on_claim = on_claim
        self._site, self._inotify = site, wakeups.Inotify()
        self._copies = public_copies(site.folders.run_dir)
        self._folders: dict[str, str] = {}  # by workload
        self._names: dict[str, str] = {}  # by folder
        self._kept: dict[str, set[str]] = {}  # the workloads whose grants end with each folder
        self._announcing: set[str] = set()  # folders that change when a workload starts
        self._narrowing: dict[str, list[str]] = {}  # by workload: where a new cgroup needs a list
        self._resting: dict[str, float] = {}
        self._inotify.watch(self._copies.folder, FOLDER_CHANGES)

    def fileno(self) -> int:
        return self._inotify.fileno()

    def follow_all(self) -> None:
        self._inotify.forget_missing()
        self._kept = {}
        self._inotify.watch(self._site.workloads_dir, FOLDER_CHANGES)
        for name in {*self._copies.names(), *self._folders}:
            self.follow(name)

    def follow(self, name: str) -> str | None:
        """Returns its cgroup, if it has one."""
        claim = self._copies.get(name)
        cgroup = claim.cgroup if claim else None
        if (
            (old := self._folders.pop(name, None))
            and old != f"{MOUNT}{cgroup}"
            and self._names.get(old) == name
        ):
            del self._names[old]
            self._inotify.forget(old)
            self._inotify.forget(f"{old}/cgroup.events")
        if claim and claim.keep and kind_of(claim).kept_by_folder:
            self._kept.setdefault(claim.keep, set()).add(name)
            self._inotify.watch(os.path.dirname(claim.keep), PARENT_CHANGES)
        if claim and (announcing := kind_of(claim).announced_in):
            self._announcing.add(announcing)
            self._follow_announcements()
        self._narrowing.pop(name, None)
        if claim and cgroup and claim.narrows:
            self._narrowing[name] = [MOUNT + level for level in ("", *cgroups.ancestors(cgroup))]
            for level in self._narrowing[name]:
                self._inotify.watch(level, PARENT_CHANGES)
        if cgroup:
            self._folders[name] = folder = MOUNT + cgroup
            self._names[folder] = name
            # Writes show on the folder. What the kernel itself announces needs the file's inode.
            self._inotify.watch(folder, wakeups.MODIFY)
            self._inotify.watch(f"{folder}/cgroup.events", wakeups.MODIFY)
            # A restarted unit gets a new cgroup under the old name.
            self._inotify.watch(os.path.dirname(folder), PARENT_CHANGES)
        return cgroup

    def _follow_announcements(self) -> None:
        """An engine makes its folders only when it first starts, so each level is watched."""
        for folder in self._announcing:
            for level in (*cgroups.ancestors(folder), folder):
                self._inotify.watch(level, wakeups.CREATE | wakeups.MOVED)

    def rest(self, name: str, seconds: float) -> None:
        """A repair that failed has made events of its own, which must not set off the next."""
        self._resting[name] = time.monotonic() + seconds

    def read(self) -> tuple[set[str], bool]:
        """The workloads that something happened to, and whether to look at everything."""
        touched: set[str | None] = set()
        written: set[str] = set()
        everything = False
        for path, entry in self._inotify.read():
            if not entry.startswith("cgroup."):
                written.update(name for name, above in self._narrowing.items() if path in above)
            if path is None or path == self._site.workloads_dir:
                everything = True
            elif path in self._announcing:
                everything |= entry.endswith(".xml")
            elif any(cgroups.inside(folder, f"{path}/{entry}") for folder in self._announcing):
                self._follow_announcements()
            elif f"{path}/{entry}" in self._kept:
                touched.update(self._kept.pop(f"{path}/{entry}"))
            elif path == self._copies.folder:
                self._on_claim()
                name, suffix = os.path.splitext(entry)
                cgroup = self.follow(name) if suffix == ".json" else None
                if cgroup and not cgroups.populated(cgroup, self._site.host.tree):
                    touched.add(name)  # it ended before the watch began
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
