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

from numapin.ledger.opening import reading
from numapin.lifecycle.claiming import DURATION_BUCKETS
from numapin.model.claim import cpus_in_force, exclusive_cpus
from numapin.plan.supply import Supply
from numapin.service.state import DaemonState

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
            with reading(self.state.site.folders) as ledger:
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
        view = self.state.view()
        planner, claims, inventory = view.planner, view.claims(), view.planner.inventory
        supply = Supply(inventory, [claim.holding() for claim in claims])
        exclusive = exclusive_cpus(claims)
        pools = {
            "exclusive": exclusive,
            "shared": planner.shared_cpus(cpus_in_force(claims)),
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
        states = Counter(claim.shown_state for claim in claims)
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
        if found := state.verdicts:
            verdicts: dict[tuple[object, ...], float] = {
                (result.subject.name, check.name, check.verdict): 1
                for result in found.results
                for check in result.checks
            }
            yield _gauge(
                "check",
                "1 for each check's latest verdict",
                ["workload", "check", "verdict"],
                verdicts,
            )
            noise = {
                (result.subject.name, report["cpu"]): report
                for result in found.results
                for check in (*result.checks, *result.notes)
                if check.name == "noise" and check.verdict != "not measured"
                for report in check.evidence["cpus"]
            }
            yield _gauge(
                "noise_longest_seconds",
                "The longest interruption of each exclusive CPU in the latest window",
                ["workload", "cpu"],
                {key: report["longest_seconds"] for key, report in noise.items()},
            )
            yield _gauge(
                "noise_interruptions",
                "How many there were",
                ["workload", "cpu"],
                {key: report["interruptions"] for key, report in noise.items()},
            )
            yield _gauge(
                "probes_ok", "0 if they could not run, or died", [], {(): not found.probe_error}
            )
            yield _gauge(
                "probe_dropped_events", "In the latest window", [], {(): found.dropped_events}
            )
            yield _gauge(
                "verified_timestamp_seconds", "When that window ended", [], {(): state.verified_at}
            )


def exposition(state: DaemonState) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Metrics(state))
    return generate_latest(registry)
