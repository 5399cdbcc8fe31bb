"""Prometheus metrics. The counters live in the ledger, so hooks and commands count too."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE
from numapin.ledger.store import reading
from numapin.plan.planner import Planner
from numapin.plan.supply import Supply
from numapin.service.state import DaemonState
from numapin.usecases import survey
from numapin.usecases.claim import DURATION_BUCKETS

ERRORS = {1: "refused", 2: "bad_input", 3: "host"}


def _gauge(
    name: str, text: str, labels: list[str], rows: dict[tuple[object, ...], float]
) -> Metric:
    family = GaugeMetricFamily(f"numapin_{name}", text, labels=labels)
    for values, number in rows.items():
        family.add_metric(list(map(str, values)), number)
    return family


class _Metrics(Collector):
    def __init__(self, state: DaemonState) -> None:
        self.state = state

    def _counters(self) -> Iterator[Metric]:
        try:
            with reading(self.state.site.state_dir, self.state.site.run_dir) as ledger:
                counts = Counter(ledger.counters())
        except sqlite3.Error:
            return
        yield CounterMetricFamily(
            "numapin_admission_requests", "Claims asked for", counts["requests"]
        )
        errors = CounterMetricFamily(
            "numapin_admission_errors", "Claims not granted", labels=["cause"]
        )
        for status, cause in ERRORS.items():
            errors.add_metric([cause], counts[f"errors {status}"])
        yield errors
        below = accumulate(counts[f"bucket {bound}"] for bound in DURATION_BUCKETS)
        bounds = (str(float(bound)).replace("inf", "+Inf") for bound in DURATION_BUCKETS)
        buckets = list(zip(bounds, below, strict=True))
        yield HistogramMetricFamily(
            "numapin_admission_duration_seconds",
            "From lock to read-back",
            buckets,
            counts["seconds"],
        )
        yield CounterMetricFamily(
            "numapin_drift_repairs", "Cgroups put back in line", counts["repairs"]
        )

    def _pools(self) -> Iterator[Metric]:
        planner = Planner(read_machine(LIVE), self.state.config)
        claims, inventory = survey.standing_claims(self.state.site), planner.inventory
        supply = Supply(inventory, [claim.placement.holding() for claim in claims])
        exclusive = survey.exclusive_cpus(claims)
        pools = {
            "exclusive": exclusive,
            "shared": planner.shared_cpus(survey.exclusive_cpus(c for c in claims if c.in_force)),
            "reserved": inventory.reserved,
            "grantable": inventory.grantable - exclusive,
        }
        nodes = planner.machine.nodes
        yield _gauge(
            "pool_cpus",
            "CPUs in each pool",
            ["pool", "node"],
            {
                (pool, n.id): len(cpus & n.cpus)
                for pool, cpus in pools.items()
                for n in nodes
                if n.cpus
            },
        )
        yield _gauge(
            "ungranted_memory_bytes",
            "Memory left to grant; page_bytes 0 is ordinary",
            ["node", "page_bytes"],
            {
                (n.id, page): sizes[at]
                for page, sizes in supply.memory.items()
                for at, n in enumerate(nodes)
            },
        )
        stocks = {name: stock.devices for name, stock in inventory.stocks.items()}
        stocks |= {
            pf.name: tuple(planner.machine.vfs_of(pf))
            for pf in planner.machine.devices
            if pf.total_vfs
        }
        yield _gauge(
            "pool_devices",
            "Devices of each pool and PF",
            ["pool"],
            {(name,): len(d) for name, d in stocks.items()},
        )
        yield _gauge(
            "ungranted_devices",
            "Those that no claim holds",
            ["pool"],
            {(name,): len(supply.free_devices(d)) for name, d in stocks.items()},
        )
        states = Counter("degraded" if claim.degraded else claim.state for claim in claims)
        yield _gauge(
            "workloads",
            "Workloads by state",
            ["state"],
            {(s,): states[s] for s in ("active", "idle", "degraded")},
        )
        yield _gauge(
            "workload_degraded",
            "1 for each degraded workload",
            ["workload"],
            {(c.name,): 1 for c in claims if c.degraded},
        )

    def collect(self) -> Iterator[Metric]:
        state = self.state
        yield from self._counters()
        yield from self._pools()
        yield _gauge(
            "config_valid", "0 after a failed reload", [], {(): state.config_error is None}
        )
        yield _gauge("reconcile_ok", "0 while reconciling fails", [], {(): state.failure is None})
        yield _gauge(
            "link_ok",
            "0 while the container runtime (nri) or the API server (nrt) is out of reach",
            ["link"],
            {(link,): error is None for link, error in dict(state.links).items()},
        )
        if view := state.verdicts:
            verdicts: dict[tuple[object, ...], float] = {
                (w["name"], c["name"], c["verdict"]): 1
                for w in view["workloads"]
                for c in w["checks"]
            }
            yield _gauge(
                "check",
                "1 for each check's latest verdict",
                ["workload", "check", "verdict"],
                verdicts,
            )
            yield _gauge(
                "probes_ok", "0 if they could not run, or died", [], {(): not view["probe_error"]}
            )
            yield _gauge(
                "probe_dropped_events", "In the latest window", [], {(): view["dropped_events"]}
            )
            yield _gauge(
                "verified_timestamp_seconds", "When that window ended", [], {(): state.verified_at}
            )


def exposition(state: DaemonState) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Metrics(state))
    return generate_latest(registry)
