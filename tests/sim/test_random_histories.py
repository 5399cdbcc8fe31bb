"""Hypothesis makes up a host's history: claims, changes, releases, crashes, hotplug and drift."""

import os
import shutil
from contextlib import nullcontext, suppress
from itertools import count

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from numapin.model.idset import IdSet
from tests.sim import invariants
from tests.sim.server import FAR_PF, PF, Server
from tests.sim.stories import CONFIG

HISTORIES = int(os.environ.get("HISTORIES", 25))
PINNED_BY_HAND = IdSet.parse("6-7")

requests = st.builds(
    "--cpus {} {}".format,
    st.sampled_from([1, 2, 3, 5, "500m"]),
    st.sampled_from(
        [
            "",
            "--memory 700Mi",
            f"--near {PF}",
            f"--near {FAR_PF}",
            "--vf bound=2",
            "--vf tagged=1",
            "--hugepages 2Mi=96Mi",
        ]
    ),
)
changes = st.sampled_from(
    [
        *(f"update NAME --cpus {cpus}" for cpus in (1, 2, 4, "500m")),
        "update NAME --memory 256Mi",
        "move NAME",
        "drain 0",
        "drain 1",
        "drain 0 --undo",
        "drain 1 --undo",
        "rebalance",
        "rebalance --cpus 6",
    ]
)
traps = st.one_of(st.none(), st.none(), st.tuples(st.integers(1, 30), st.booleans()))
picks = st.integers(0, 99)


def pick(things, number):
    return sorted(things)[number % len(things)]


class Histories(RuleBasedStateMachine):
    """`running` is what the operator was told is placed, and has neither ended nor released."""

    @initialize(linux=st.sampled_from(["6.12", "6.1", "6.8", "5.10", "7.3"]))
    def boot(self, linux):
        self.server = server = Server(CONFIG, linux=linux)
        self.host, self.numbers = server.host, count()
        self.host.start_irqbalance(IdSet())
        self.bystander = server.service("bystander", **{"cpuset.cpus": str(PINNED_BY_HAND)})
        self.before = server.state()
        self.processes, self.running, self.units = {}, {}, set()
        self.is_disturbed = False  # since the last reconcile, by something other than a command
        self.had_a_failure = False
        self.unplugged_irqs = set()  # whose CPU came or went

    def attempt(self, trap, action):
        """None if it was killed."""
        outcome = None
        with self.server.trapped(*trap) if trap else nullcontext() as armed:
            outcome = action()
        if armed and armed.sprung_at:
            self.is_disturbed = True
            self.had_a_failure |= not armed.crash
        return outcome

    def now_runs(self, name):
        self.running[name] = self.server.claims()[name].placement

    @rule(request=requests, how=st.sampled_from(["pid", "unit", "cgroup"]), trap=traps)
    def place(self, request, how, trap):
        server, name = self.server, f"w{next(self.numbers)}"
        if how == "unit":
            process, target = server.service(name), name
        else:
            process = self.host.spawn(f"/plain-{name}" if how == "cgroup" else "/user.slice")
            target = process.cgroup.path if how == "cgroup" else process.pid
        self.processes[name] = process
        planned = server.command(f"plan --json --name {name} {request}")
        placed = self.attempt(
            trap, lambda: server.command(f"place {name} --json --{how} {target} {request}")
        )
        if placed and placed.status == 0:
            self.now_runs(name)
        if not self.is_disturbed:
            assert placed.status == planned.status, (planned, placed)
            for key in ("cpus", "mems", "devices", "memory"):
                assert placed.json[key] == planned.first[key]
        if name not in self.running:  # a new cgroup is narrowed only by the daemon's next turn
            self.is_disturbed |= any(claim.narrows for claim in server.claims().values())

    @precondition(lambda self: len(self.units) < 2)
    @rule(cpus=st.integers(1, 4))
    def declare(self, cpus):
        self.units.add(name := f"u{next(self.numbers)}")
        self.server.declare(name, f"cpus = {cpus}")

    @precondition(lambda self: self.units)
    @rule(number=picks, cpus=st.none() | st.integers(1, 6), trap=traps)
    def restart_a_declared_unit(self, number, cpus, trap):
        server, name = self.server, pick(self.units, number)
        if cpus:
            server.declare(name, f"cpus = {cpus}")
        planned = server.command(f"plan --json -f {server.site.workloads_dir}/{name}.toml")
        self.running.pop(name, None)
        self.processes.pop(name, None)
        started = self.attempt(trap, lambda: server.start(name))
        if has_started := hasattr(started, "pid"):
            self.processes[name] = started
            self.now_runs(name)
        if not self.is_disturbed:
            assert has_started == planned.first["admit"], (planned, started)
            assert not has_started or str(started.mask) == planned.first["cpus"]

    @precondition(lambda self: self.processes)
    @rule(number=picks)
    def end_a_workload(self, number):
        name = pick(self.processes, number)
        self.running.pop(name, None)
        self.host.kill(self.processes.pop(name))
        if self.host.cgroups.get(f"/plain-{name}"):
            self.host.cgroups.remove(f"/plain-{name}")

    @precondition(lambda self: self.running)
    @rule(number=picks, trap=traps)
    def release(self, number, trap):
        del self.running[name := pick(self.running, number)]
        self.attempt(trap, lambda: self.server.command(f"release {name}"))

    @rule(line=changes, number=picks, trap=traps)
    def change(self, line, number, trap):
        """Each workload ends with the grant that it had, or with the one that the dry run gave."""
        server = self.server
        line = line.replace("NAME", pick(self.running or ["absent"], number))
        planned = server.command(f"{line} --json --dry-run")
        done = self.attempt(trap, lambda: server.command(f"{line} --json"))
        was_disturbed = self.is_disturbed
        if trap:
            self.reconcile()
        moves = planned.json.get("moves", [planned.json] * ("changed" in planned.json))
        promised = {move["name"]: move["cpus"] for move in moves}
        for name, had in self.running.items():
            now = server.claims()[name].placement
            if not was_disturbed:
                assert str(now.cpus) == promised.get(name, str(had.cpus)), (planned, done)
            if (
                line.startswith("update")
                and had.exclusive
                and now.exclusive
                and self.all_are_online
            ):
                assert had.cpus <= now.cpus or now.cpus <= had.cpus
            self.running[name] = now

    @rule(cpu=st.sampled_from([2, 3, 8, 9, 12]))
    def hotplug(self, cpu):
        earlier = self.server.state()
        self.host.set_online(cpu, cpu not in self.host.hardware.online)
        self.is_disturbed = True
        for state in (self.before, earlier, self.server.state()):
            irqs = {key: value for key, value in state.items() if key.startswith("irq ")}
            self.unplugged_irqs |= {key for key, (_, fires_on) in irqs.items() if fires_on == cpu}

    @precondition(lambda self: self.running)
    @rule(number=picks, what=st.sampled_from(["partition", "cpus", "vlan", "pool", "reload"]))
    def drift(self, number, what):
        claim = self.server.claims()[pick(self.running, number)]
        with suppress(OSError):
            if what == "partition":
                self.host.cgroups.write(claim.cgroup, "cpuset.cpus.partition", "member")
            elif what == "cpus" and claim.placement.exclusive:
                self.host.cgroups.write(
                    claim.cgroup, "cpuset.cpus", str(claim.placement.cpus.first)
                )
        for grant in claim.placement.devices if what == "vlan" else ():
            self.host.network.functions[grant.pci_address].vlan = 7 * (grant.pool == "bound")
        for node, _, _ in claim.placement.hugepages if what == "pool" else ():
            self.host.hardware.resize_pool(node, 0)
        if what == "reload":
            self.host.systemd.reload()
        self.is_disturbed = True

    @precondition(lambda self: not self.is_disturbed)
    @rule(copies_too=st.booleans())
    def lose_the_ledger(self, copies_too):
        self.server.reconcile()
        with open(self.server.site.folders.ledger_file, "wb") as file:
            file.write(b"damage" * 1000)
        if copies_too:
            shutil.rmtree(self.server.run_dir / "claims", ignore_errors=True)
            self.server.numapin("release absent")  # a label is lost when its cgroup ends

    @rule()
    def reconcile(self):
        self.server.reconcile()
        self.is_disturbed = False
        claims = self.server.claims()
        assert claims.keys() <= {*self.processes, *self.units}
        assert all(claim.state in ("active", "idle") for claim in claims.values())
        if self.all_are_online:
            invariants.assert_no_cpu_is_leaked(self.server)

    @property
    def all_are_online(self):
        return self.host.hardware.online == self.host.hardware.cpus

    @invariant()
    def nothing_is_granted_twice_or_taken_from_what_runs(self):
        invariants.assert_nothing_is_granted_twice(self.server)
        claims = self.server.claims()
        for name, placement in self.running.items():
            assert (claims[name].state, claims[name].placement) == ("active", placement)
            if not self.is_disturbed and self.all_are_online:
                invariants.assert_in_force(self.server, claims[name])
        assert self.bystander.mask == PINNED_BY_HAND

    def teardown(self):
        if not hasattr(self, "server"):
            return
        with self.server as server:
            for cpu in self.host.hardware.cpus:
                self.host.set_online(cpu, True)
            for name in self.units:
                server.undeclare(name)
            server.numapin("release --all")
            assert not server.claims()
            if not self.had_a_failure:  # tests/sim/test_transitions.py holds those to their words
                changes = server.changes_since(self.before)
                # At a hotplug the kernel itself moves an interrupt within its mask.
                for key, (had, has) in changes.items():
                    assert key in self.unplugged_irqs and had[0] == has[0], changes


def test_no_history_grants_twice_leaks_or_takes_from_what_runs():
    """SEED=n and HISTORIES=n choose others, or more. SHRINK=1 shortens a failure, in minutes."""
    limits = settings(
        max_examples=HISTORIES,
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[Phase.generate, *[Phase.shrink] * ("SHRINK" in os.environ)],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(int(os.environ.get("SEED", 1)))(Histories), settings=limits)
