"""Both published tables of Tencent Kubernetes Engine."""

import re

import pytest


def reserved(cli, flags):
    return cli("allocatable --json", flags).json["reserved"]


def table(shared, columns):
    text = (shared / "background/tke-reservation.txt").read_text()
    rows = re.findall(rf"(?m)^((?:[\d.]+ \| ?){{{columns}}})$", text)
    assert len(rows) == 9
    return [[float(cell) for cell in row.split("|")[:-1]] for row in rows]


def test_the_cpu_table(cli, shared):
    for cpus, old, new in table(shared, 3):
        assert reserved(cli, f"--cpus {cpus:g} --formula tke-legacy")["millicpus"] == round(
            old * 1000
        )
        assert reserved(cli, f"--cpus {cpus:g}")["millicpus"] == round(new * 1000)


def test_the_memory_table(cli, shared):
    for size, old, *by_pods in table(shared, 7):
        legacy = reserved(cli, f"--memory {size:g}Gi --formula tke-legacy")["memory_bytes"]
        assert legacy / 2**30 == pytest.approx(old, abs=0.001)
        for pods, printed in zip((16, 32, 64, 128, 256), by_pods, strict=True):
            ours = reserved(cli, f"--memory {size:g}Gi --pods {pods}")["memory_bytes"]
            # The table prints the per-pod term as MiB / 1000.
            assert round(ours / 2**30 if ours == legacy else ours / 2**20 / 1000, 2) == printed


def test_overrides_system_share_and_eviction(cli):
    flags = "--cpus 8 --memory 16Gi --reserved-cpu 1 --reserved-memory 1Gi --system-cpu 500m --system-memory 1Gi"
    view = cli("allocatable --json", flags).json
    assert view["allocatable"] == {"millicpus": 6500, "memory_bytes": (14 * 1024 - 100) << 20}
    assert (
        cli("allocatable --json --eviction 25%", flags).json["allocatable"]["memory_bytes"]
        == 10 << 30
    )
