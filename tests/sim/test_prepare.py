"""prepare: what it asks for, what it writes, and that all of that can be undone."""

from copy import deepcopy
from itertools import count

import pytest

from numapin.enforce.preparation import GRUB
from tests.sim.server import PF, Server

CONFIG = f'[pools.fronthaul]\npf = "{PF}"\nbind = "vfio-pci"'
REQUEST = 'cpus = 2\nhugepages = { 2Mi = "64Mi" }\nvfs = { fronthaul = 1 }'


@pytest.fixture
def server():
    with Server(CONFIG) as simulated:
        simulated.declare("upf", REQUEST)
        yield simulated


def lacking(view):
    return {check["name"]: check for check in view["checks"] if check["state"] != "ok"}


def everything(server):
    tree = server.host.tree
    files = deepcopy(tree.find("etc")), tree.read("proc/sys/kernel/numa_balancing")
    return files, dict(server.host.hardware.pools), (server.state_dir / "prepared.json").exists()


def boot_with(server, words):
    server.host.tree.put("proc/cmdline", " ".join(words))
    server.host.hardware.nohz_full = next(w for w in words if w.startswith("nohz_full="))[10:]


def test_it_needs_a_reboot_until_the_kernel_agrees(server):
    before, first = everything(server), server.numapin("prepare", status=1)
    words = (
        "isolcpus=managed_irq,8-9 nohz_full=8-9 irqaffinity=0-7,10-15 hugepagesz=2M hugepages=1:32"
    )
    assert first["kernel_arguments"] == [*words.split(), "intel_iommu=on", "iommu=pt"]
    assert list(lacking(first)) == ["nohz_full", "managed-irq", "hugepages", "sysctl"]
    assert everything(server) == before

    applied = server.numapin("prepare --apply", status=1)
    assert applied["needs_reboot"] and list(lacking(applied)) == ["nohz_full", "managed-irq"]
    assert server.host.tree.read(GRUB).endswith(f'$GRUB_CMDLINE_LINUX {words}"')  # it has an IOMMU
    boot_with(server, words.split())
    process = server.start("upf")
    assert (
        str(process.mask) == "8-9"
        and server.numapin("prepare")["kernel_arguments"] == first["kernel_arguments"]
    )

    assert "upf uses hugepages" in server.numapin("prepare --undo", status=1)["error"]
    server.stop("upf")
    assert server.numapin("prepare --undo") == {"changed": True, "needs_reboot": True}
    server.host.tree.put("proc/cmdline", "quiet")
    assert server.numapin("prepare --undo") == {"changed": False, "needs_reboot": False}
    assert everything(server)[1:] == before[1:] and not server.host.tree.read(GRUB)


def test_a_smaller_need_gives_back_the_rest(server):
    server.numapin("prepare --apply", status=1)
    server.declare("upf", "cpus = 1")
    server.numapin("prepare --apply", status=1)
    assert not any(
        server.host.hardware.pools.values()
    ) and "hugepages" not in server.host.tree.read(GRUB)


def test_it_leaves_the_host_able_to_boot(server):
    before = everything(server)
    for request in (
        'cpus = 2\nhugepages = { 2Mi = "3800Mi" }',
        "cpus = 16",
        'hugepages = { 1Gi = "1Gi" }',
    ):
        server.declare("upf", request)
        assert "workload" in lacking(server.numapin("prepare", status=1))
        assert "cannot prepare" in server.numapin("prepare --apply", status=1)["error"]
        assert everything(server) == before


def test_it_names_what_tuned_or_an_operator_has_set_and_does_not_fight_it(server):
    tree = server.host.tree
    tree.put("etc/tuned/active_profile", "cpu-partitioning")
    tree.put("proc/cmdline", "hugepagesz=2M hugepages=4")
    found = lacking(server.numapin("prepare --apply", status=1))
    assert (
        "cpu-partitioning" in found["tuned"]["summary"]
        and "isolated_cores" in found["nohz_full"]["remedy"]
    )
    assert not tree.read(GRUB) and tree.read("proc/sys/kernel/numa_balancing") == "1"

    tree.put("etc/tuned/active_profile", "balanced")
    boot_with(server, ["nohz_full=7"])
    found = lacking(server.numapin("prepare --apply", status=1))
    assert "nohz_full=7 from elsewhere" in found["nohz_full"]["remedy"] and "nohz" not in tree.read(
        GRUB
    )


@pytest.mark.parametrize("action", ["--apply", "--undo"])
def test_an_undo_puts_all_back_wherever_a_step_was_killed(action):
    for step in count(1):
        with Server(CONFIG) as server:
            server.declare("upf", REQUEST)
            tree = server.host.tree
            tree.put("proc/mounts", "")
            for folder in ("default", "sysctl.d", "systemd/system"):
                tree.put(f"etc/{folder}", {"another": ""})
            before = everything(server)
            if action == "--undo":
                server.numapin("prepare --apply", status=1)
            with server.trapped(step, crash=True) as trap:
                server.command(f"prepare {action}")
            server.numapin("prepare --undo")
            assert everything(server) == before, trap.sprung_at
            if not trap.sprung_at:
                assert step > 8
                return
