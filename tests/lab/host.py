"""A guest as the tests see it: a host with numapin on it."""

import json
import shlex
from contextlib import contextmanager

from numapin.model.idset import IdSet
from tests.lab import neighbours
from tests.lab.vm import Guest

# The second NIC is on the last node in every shape. The first one's last VF is the peer.
PF, FAR_PF = "enp129s0", "enp65s0"
PEER = "192.0.2.2"
CGROUPS = "/sys/fs/cgroup"
CONFIG = "/etc/numapin/config.toml"

NETWORK = f"""
sysctl -qw net.ipv6.conf.all.disable_ipv6=1 net.ipv6.conf.default.disable_ipv6=1
for pf in {FAR_PF} {PF}; do
    until [ -e /sys/class/net/$pf ]; do sleep 0.2; done
    ip link set $pf up
    echo 4 > /sys/class/net/$pf/device/sriov_numvfs
done
udevadm settle
if ! [ -e /run/netns/peer ]; then
    ip netns add peer
    ip netns exec peer sysctl -qw net.ipv6.conf.default.disable_ipv6=1
    ip link set {FAR_PF}v3 netns peer
    ip -n peer link set {FAR_PF}v3 address 02:00:00:00:00:02 up
    ip -n peer address add {PEER}/24 dev {FAR_PF}v3
    systemd-run -q --unit peer ip netns exec peer workload receive sleep
fi
"""

CLEAN = """
set +e
if [ -d /run/systemd/system ]; then
    systemctl stop numapin.service 'test-*' irqbalance 2>/dev/null
    systemctl reset-failed
fi
for procs in $(find /sys/fs/cgroup -path '*numapin*' -name cgroup.procs -o -path '*/test*' -name cgroup.procs); do
    xargs -r kill -9 < $procs
done
pkill -f '/usr/bin/numapin serv[e]'
pkill -9 -f '^workload .*/run/test/'
while pgrep -f '/usr/bin/numapin ru[n]' >/dev/null; do sleep 0.1; done
reload=$(find /etc/numapin/workloads.d /etc/systemd/system/test-* -type f 2>/dev/null)
rm -rf /etc/numapin /etc/systemd/system/test-* /run/test /var/lib/kubelet
[ -z "$reload" ] || systemctl daemon-reload
set -e
if [ -n "$(ls /run/numapin/claims 2>/dev/null)" ]; then
    python3 -c 'import os; from numapin.cli.main import main
for file in os.listdir("/run/numapin/claims"): assert main(["release", file[:-5]]) == 0'
fi
find /sys/fs/cgroup -depth -type d -path '/sys/fs/cgroup/test*' -delete
mkdir /run/test
"""

STATE = """
set +e
grep -H . /sys/fs/cgroup/{,*/}cpuset.cpus{,.effective,.exclusive} /proc/irq/*/smp_affinity_list \
    /proc/irq/default_smp_affinity /sys/devices/virtual/workqueue/cpumask \
    /sys/devices/system/node/node*/hugepages/*/nr_hugepages 2>/dev/null
echo "cgroups:" $(find /sys/fs/cgroup -name 'numapin*' ! -name numapin.service)
echo "claims:" $(ls /run/numapin/claims 2>/dev/null)
echo "drop-ins:" $(find /run/systemd/system.control -type f 2>/dev/null)
echo "drivers:" $(readlink /sys/bus/pci/devices/*/driver) $(cat /sys/bus/pci/devices/*/driver_override)
echo "addresses:" $(ip -o address | awk '{print $2, $4}')
echo "up:" $(ip -o link show up | awk '{print $2}')
echo "kernel threads:" $(for pid in $(pgrep '^(kswapd|kcompactd|khugepaged|kthreadd)'); do grep Cpus_allowed_list /proc/$pid/status; done)
echo "latencies:" $(cat /sys/devices/system/cpu/cpu*/power/pm_qos_resume_latency_us)
echo "init:" $(grep Cpus_allowed_list /proc/1/status)
"""


class Host(Guest):
    @contextmanager
    def running(self):
        """A guest that was up already is left up."""
        with self.in_use():
            booting = not self.pid()
            try:
                self.start()
                self.prepare()
                yield self
            finally:
                if booting:
                    self.stop()

    def import_image(self):
        """A container image that holds nothing but the workload."""
        self.run(
            "podman image exists workload || tar -C /usr/local/bin -c workload | podman import -q - workload"
        )

    def remove_containers(self):
        self.run(
            "podman ps -a --format '{{.Names}}' | grep -vx neighbour | xargs -r podman rm -f -t 0"
        )

    def prepare(self):
        if self.shape.nic_nodes and not self.shape.is_fresh:
            self.run(NETWORK)
        if self.shape.lived_in:
            self.import_image()
            self.run(neighbours.MOVE_IN, timeout=240)
        self.clean()
        self._possessions = self._what_neighbours_have()

    def _what_neighbours_have(self):
        lines = self.run(neighbours.POSSESSIONS).out.splitlines() if self.shape.lived_in else ()
        return dict(line.split(":", 1) for line in lines)

    def neighbours_losses(self):
        """Since this was last asked."""
        before, after = self._possessions, self._what_neighbours_have()
        self._possessions = after
        return {key: (had, after.get(key)) for key, had in before.items() if had != after.get(key)}

    def clean(self):
        self.run(CLEAN, timeout=900)  # a benchmark leaves a thousand claims

    def numapin(self, arguments, status=0):
        command, _, rest = arguments.partition(" ")
        result = self.run(f"numapin {command} --json {rest}", check=False)
        assert result.status == status, (arguments, result)
        return result.json()

    def claim(self, name):
        """As recorded, without the seconds that starting Python takes here."""
        return json.loads(self.run(f"cat /run/numapin/claims/{name}.json").out)

    def cpus(self, name):
        return IdSet.parse(self.claim(name)["placement"]["cpus"])

    def mask(self, pid):
        return IdSet.parse(self.run(f"taskset -cp {pid}").out.rpartition(" ")[2])

    def read(self, path):
        return self.run(f"cat {path}").out

    def configure(self, text):
        self.write(CONFIG, text)

    def _launch(self, name, command):
        log, ready = f"/run/test/{name}.log", f"/run/test/{name}"
        script = f"""
            rm -f {ready}; {command} > {log} 2>&1 &
            until [ -s {ready} ]; do kill -0 $! || {{ cat {log}; exit 1; }}; sleep 0.1; done
            cat {ready}"""
        return int(self.run(script).out)

    def spawn(self, name, steps="ready sleep", prefix=""):
        """A workload that numapin did not start. Returns its pid at the step `ready`."""
        return self._launch(
            name, f"{prefix} workload {steps.replace('ready', f'ready /run/test/{name}')}"
        )

    def start_placed(self, name, request, steps="ready sleep"):
        return self.spawn(name, steps, f"numapin run --name {name} {request} --")

    def service(self, name, steps="ready sleep", properties=""):
        command = f"workload {steps.replace('ready', f'ready /run/test/{name}')}"
        self.run(f"systemd-run -q --unit test-{name} {properties} {command}")
        self.wait_for(f"[ -s /run/test/{name} ]")
        return int(self.read(f"/run/test/{name}"))

    def end(self, name):
        self.run(f"kill $(cat /run/test/{name})")
        self.wait_for(f"! pgrep -f '/usr/bin/numapin ru[n] --name {name} ' >/dev/null")

    def connect(self, device, address="192.0.2.1", namespace=""):
        """Fixed neighbours, so that no packet passes but those that a test counts."""
        ip = f"ip -n {namespace}" if namespace else "ip"
        self.run(
            f"""
            {ip} link set {device} up
            {ip} address add {address}/24 dev {device}
            {ip} neigh replace {PEER} lladdr 02:00:00:00:00:02 dev {device}
            mac=$({ip} -br link show {device} | awk '{{print $3}}')
            ip -n peer neigh replace {address} lladdr $mac dev {FAR_PF}v3
            until ip netns exec peer ping -c1 -W1 {address} >/dev/null; do :; done""",
            timeout=60,
        )

    def netdev(self, name):
        address = self.claim(name)["placement"]["devices"][0]["pci_address"]
        return self.run(f"ls /sys/bus/pci/devices/{address}/net").out

    def state(self):
        """Without the interrupts' masks, where irqbalance keeps changing them."""
        lines = self.run(STATE).out.splitlines()
        kept = (line for line in lines if not (self.shape.lived_in and "smp_affinity_list" in line))
        return dict(line.split(":", 1) for line in kept)

    def assert_as_it_was(self, before):
        """An interrupt's file, or a cpuset's, comes and goes with its driver or controller."""
        after = self.state()
        lists = {
            k: v for k, v in after.items() if k not in before and k.endswith(("cpus", "exclusive"))
        }
        changed = {
            k: (before[k], after[k]) for k in before.keys() & after.keys() if before[k] != after[k]
        }
        assert not changed and not lists, (changed, lists)

    def api(self, method, path, body=None, user="root"):
        data = f"-d {shlex.quote(json.dumps(body))}" if body is not None else ""
        result = self.run(
            f"runuser -u {user} -- curl -sS -w '\\n%{{http_code}}' -X {method} {data} "
            f"--unix-socket /run/numapin/api.sock http://localhost{path}"
        )
        text, _, status = result.out.rpartition("\n")
        return int(status), text if path == "/metrics" else json.loads(text)

    def verify(self, name="", during="true", seconds=1, events=None, loader="libbpf", pid=None):
        """As `numapin verify --json`, without its start. `during` runs inside the window."""
        job = {"name": name or None, "pid": pid, "during": during, "seconds": seconds}
        job = json.dumps(job | {"events": events, "loader": loader})
        view = self.run(f"""
            if ! systemctl -q is-active verifier; then
                rm -f /run/verifier.*; mkfifo /run/verifier.in /run/verifier.out
                systemd-run -q --unit verifier verifier
            fi
            echo {shlex.quote(job)} > /run/verifier.in; cat /run/verifier.out""").json()
        assert "workloads" in view and not view["probe_error"], view
        assert view["loader"] == (loader if seconds else None)
        return {workload["name"]: Report(workload) for workload in view["workloads"]}

    def verify_pid(self, pid, during="true", seconds=1):
        (report,) = self.verify(pid=pid, during=during, seconds=seconds).values()
        return report


class Report(dict):
    """One workload's checks, by name."""

    def __init__(self, view):
        super().__init__({check["name"]: check for check in view["checks"]})
        self.view, self.notes = view, {note["name"]: note for note in view["notes"]}

    def __repr__(self):
        others = (check for check in self.values() if check["verdict"] != "ok")
        return repr([(c["name"], c["verdict"], c["summary"], *c["details"]) for c in others])

    @property
    def failed(self):
        return {
            name: check["summary"] for name, check in self.items() if check["verdict"] == "failed"
        }

    def flow(self, direction):
        (flow,) = (f for f in self["traffic"]["evidence"]["flows"] if f["direction"] == direction)
        return flow
