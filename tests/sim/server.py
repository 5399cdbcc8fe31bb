"""A simulated host with numapin on it, as an operator, systemd and the engines use it."""

import io
import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from numapin.cli.commands import execute
from numapin.host.tiers import WEIGHTS
from numapin.integrations.kubernetes import nri
from numapin.integrations.kubernetes.protobuf import Message, field
from numapin.ledger import saved
from numapin.ledger.opening import read_claims
from numapin.ledger.store import Ledger
from numapin.lifecycle import pods
from numapin.lifecycle.containers import answer_hook
from numapin.lifecycle.reconcile import reconcile, reconcile_one
from numapin.lifecycle.session import open_session
from numapin.lifecycle.site import Site
from numapin.model.claim import own_slice
from numapin.model.errors import NumapinError
from numapin.model.idset import IdSet
from tests import nri_runtime
from tests.outcome import Outcome
from tests.sim.cgroups import LIMITS
from tests.sim.host import Crash, SimulatedHost, Trap

PF, FAR_PF = "enp129s0", "enp65s0"  # on nodes 1 and 0, as in the lab


class Server:
    """A context manager. Its files are in memory, since a disk's syncs would take most of the time."""

    def __init__(self, config="", linux="6.12", with_systemd=True):
        self.folder = Path(tempfile.mkdtemp(dir="/dev/shm"))
        self.host = SimulatedHost(self.folder, linux, with_systemd)
        self.site = Site(self.host, f"{self.folder}/config.toml", f"{self.folder}/state")
        self.state_dir, self.run_dir = map(Path, self.site.folders)
        self.events = []  # of the daemon's turns and of the hooks
        self.complaints = ""  # what commands have printed to standard error
        os.mkdir(self.site.workloads_dir)
        self.configure(config)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def configure(self, text):
        Path(self.site.config_path).write_text(text)

    def reboot(self):
        shutil.rmtree(self.run_dir, ignore_errors=True)
        self.host.boot()

    # Commands.

    def command(self, line):
        name, *words = line.split()
        places = ["--config", self.site.config_path, "--state-dir", str(self.state_dir)]
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = execute([name, *places, *words], self.host)
        self.complaints += err.getvalue()
        return Outcome(status, out.getvalue(), err.getvalue())

    def numapin(self, line, status=0):
        outcome = self.command(f"{line} --json")
        assert outcome.status == status, (line, outcome)
        return outcome.json

    def place(self, name, request):
        """Starts a process, and places it."""
        process = self.host.spawn()
        self.numapin(f"place {name} --pid {process.pid} {request}")
        return process

    def session(self, afresh=True):
        return open_session(self.site, self.site.read_config(), self.events.append)

    def reconcile(self, name=None):
        """One turn of the daemon: over everything, or after an event on one workload."""
        with self.session() as session:
            return reconcile_one(session, name) if name else reconcile(session)

    def told(self, kind):
        return [event.line for event in self.events if event.kind == kind]

    @contextmanager
    def trapped(self, at, crash):
        """numapin is killed before its step number `at`, or that step fails."""
        host, full = self.host, sqlite3.OperationalError("database or disk is full")

        def stepping(owner, name, **how):
            real = getattr(owner, name)

            def step(*arguments):
                host.step(f"{name} {arguments[-1]}"[:80], **how)
                return real(*arguments)

            return patch.object(owner, name, step)

        host.trap = trap = Trap(at, crash)
        with ExitStack() as stack:
            stack.callback(setattr, host, "trap", None)
            stack.enter_context(stepping(Ledger, "put", failure=full))
            stack.enter_context(stepping(Ledger, "delete", failure=full))
            stack.enter_context(stepping(saved, "write_whole"))
            stack.enter_context(stepping(os, "replace", can_fail=False))
            stack.enter_context(stepping(os, "unlink", can_fail=False))
            try:
                yield trap
            except (Crash, NumapinError):
                if not trap.sprung_at:
                    raise

    # What is recorded.

    def claims(self):
        return {claim.name: claim for claim in read_claims(self.site.folders, self.host.tree)}

    def cpus(self, name):
        return self.claims()[name].placement.cpus

    def status(self):
        return {view["name"]: view for view in self.numapin("status")["workloads"]}

    # Units.

    def declare(self, name, request):
        text = f'unit = "{name}"\n{request}'
        Path(self.site.workloads_dir, f"{name}.toml").write_text(text)
        own = f"/{own_slice('unit', f'{name}.service')}"
        self.host.systemd.load(f"{name}.service", "/system.slice" if self.host.modern else own)

    def declare_template(self, name, request, instances):
        Path(self.site.workloads_dir, f"{name}.toml").write_text(f'unit = "{name}@"\n{request}')
        for instance in instances:
            self.host.systemd.load(f"{name}@{instance}.service", "/system.slice")

    def undeclare(self, name):
        os.unlink(f"{self.site.workloads_dir}/{name}.toml")

    def service(self, name, **properties):
        """Starts a service that has no hook. Returns its process."""
        unit = self.host.systemd.load(f"{name}.service", **properties)
        self.host.systemd.activate(unit)
        unit.main_pid = (process := self.host.spawn(unit.cgroup)).pid
        return process

    def start(self, name, meanwhile=lambda: None):
        """Starts or restarts a declared unit. Returns its process, or the hook's complaint."""
        systemd = self.host.systemd
        self.stop(name)
        systemd.activate(unit := systemd.units[f"{name}.service"], "activating")
        hook, outcome = self.host.spawn("/"), None
        try:
            meanwhile()
            outcome = self.command(f"hook unit {unit.name}")
        finally:
            self.host.kill(hook)
            if not outcome or outcome.status:
                systemd.deactivate(unit)
        return outcome.err if outcome.status else self.service(name)

    def stop(self, name):
        if pid := self.host.systemd.main_pid(f"{name}.service"):
            self.host.kill(self.host.processes[pid])

    # Containers, pods and VMs.

    def _scope(self, name, parent):
        self.host.systemd.activate(unit := self.host.systemd.load(name, parent, transient=True))
        return self.host.spawn(unit.cgroup)

    def _create_runtime(self, process, name, annotations):
        state = json.dumps({"pid": process.pid, "annotations": annotations})
        try:
            answer_hook(self.session, ("container", name), "/", state)
        except BaseException:
            self.host.kill(process)
            raise

    def bundle(self, name):
        return self.folder / "storage" / name / "userdata"

    def plain_container(self, name):
        process = self._scope(f"libpod-{name.encode().hex()}.scope", "/machine.slice")
        self.host.containers[name] = process.pid
        return process

    def precreate(self, name, /, **keys):
        self.bundle(name).mkdir(parents=True, exist_ok=True)
        annotations = {f"numapin.io/{key}": str(value) for key, value in keys.items()}
        config = json.dumps({"annotations": annotations})
        return json.loads(
            answer_hook(self.session, ("oci", "precreate"), str(self.bundle(name)), config)
        )

    def container(self, name, /, meanwhile=lambda: None, **keys):
        """Starts one through both hooks. Returns its process, or the first hook's complaint."""
        config = self.precreate(name, **keys)
        hook = config["hooks"]["createRuntime"][0]["args"]
        if len(hook) == 1:
            return hook[0]
        meanwhile()
        process = self.plain_container(name)
        self._create_runtime(process, hook[-1], config["annotations"])
        return process

    def pod(self, name, cpus, **annotations):
        """`cpus` is the sum over its containers, which its cgroup has as a quota."""
        cgroup = self.host.cgroups.make(f"/kubepods/pod{name}")
        self.host.cgroups.root.enabled.add("cpu")
        cgroup.parent.enabled.add("cpu")
        cgroup.limits["cpu.max"] = f"{int(cpus * 100_000)} 100000"
        shares = field(2, field(2, field(1, field(1, int(cpus * 1024)))))
        return nri.read_pod(Message(nri_runtime.pod(name, cgroup.path, shares, **annotations)))

    def pod_container(self, pod, name, cpus, plugin_is_away=False):
        """Returns its process, and the container as the runtime tells of it."""
        container = nri.read_container(Message(nri_runtime.container(name, cpus)), pod)
        with self.session() as session:
            request = pods.wanted(container, self.host.tree, session.machine, session.config)
        adjustment = not plugin_is_away and pods.create(self.session, self.site, container, request)
        process = self.host.spawn(f"{pod.cgroup}/{container.id}")
        if adjustment:
            self._create_runtime(process, container.name, {})
        elif not request:
            process.cgroup.parent.enabled.add("cpu")
            process.cgroup.limits["cpu.max"] = f"{int(cpus * 100_000)} 100000"
        return process, container

    def start_domain(self, name):
        process = self._scope(f"machine-qemu-{name}.scope", "/machine.slice")
        grant = f'<metadata><n:grant xmlns:n="urn:numapin:1" name="{name}"/></metadata>'
        status = f'<domstatus pid="{process.pid}"><vcpus><vcpu/></vcpus><domain>{grant}</domain></domstatus>'
        self.host.tree.put(f"run/libvirt/qemu/{name}.xml", status)
        return process

    # The host as a whole.

    def state(self):
        """All that a claim may change, and that its release must put back."""
        host, everyones = self.host, self.host.cgroups.effective_cpus(self.host.cgroups.root)
        state = {"shared CPUs": everyones, "pools": dict(host.hardware.pools)}
        for cgroup in host.cgroups.root.walk():
            # A list that equals the shared pool stands for the empty one, which cannot be written.
            cpus = IdSet() if cgroup.cpus == everyones else cgroup.cpus
            mems = IdSet() if cgroup.mems == host.hardware.nodes else cgroup.mems
            own = (cpus, mems, cgroup.exclusive, cgroup.partition, *cgroup.limits.values())
            is_plain = own == (IdSet(), IdSet(), IdSet(), "member", *LIMITS.values())
            if (
                not is_plain
                or cgroup.attributes
                or ("numapin" in cgroup.path and "_unit_" not in cgroup.path)
            ):
                state[cgroup.path] = (*own, *cgroup.attributes)
        for pid, process in host.processes.items():
            state[f"pid {pid}"] = (
                process.cgroup.path,
                process.mask,
                process.mems,
                process.scheduling,
            )
            if process.size > 4 << 20:
                state[f"pid {pid}"] += process.node, process.bound_to
        for unit in host.systemd.units.values() if host.systemd else ():
            if (own := {f: v for f, v in unit.properties.items() if v}) or unit.drop_ins:
                state[unit.name] = own, dict(unit.drop_ins)
        interrupts = host.interrupts
        state |= {
            f"irq {n}": (mask, interrupts.effective(n)) for n, mask in interrupts.masks.items()
        }
        state["default masks"] = interrupts.default, interrupts.workqueues
        if host.irqbalance:
            state["irqbalance"] = host.irqbalance.cpus, sorted(host.irqbalance.irqs)
        state |= {address: repr(one) for address, one in host.network.functions.items() if one.pf}
        state["CPU files"] = dict(host.hardware.cpu_files)
        state["weights"] = dict(host.tree.find(WEIGHTS) or {})
        state["hugepage files"] = host.tree.names("dev/hugepages")
        state["queues"] = host.network.links_folder()
        state["environment files"] = sorted(path.name for path in self.run_dir.glob("env/*.env"))
        return state

    def changes_since(self, before):
        """Processes that have started or ended since are no change."""
        after = self.state()
        both = before.keys() & after.keys()
        keys = both | {key for key in before.keys() ^ after.keys() if not key.startswith("pid ")}
        return {
            key: (before.get(key), after.get(key))
            for key in keys
            if before.get(key) != after.get(key)
        }
