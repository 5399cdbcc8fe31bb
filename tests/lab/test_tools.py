"""top in a real terminal, and the Ansible collection under real ansible-core."""

import re
from pathlib import Path

import pytest

from tests.lab.host import FAR_PF, PF

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.shapes("tools")]

COLLECTION = Path(__file__).parents[2] / "packaging/ansible"
PLAYBOOK = """
- hosts: localhost
  gather_facts: false
  roles:
    - role: numapin.numapin.workloads
      numapin_daemon: false
      numapin_workloads:
        - {name: w, unit: test-w, request: {cpus: "{{ cpus }}"}, state: "{{ state }}"}
"""


def test_top_shows_load_remote_memory_far_packets_and_a_neighbour_to_any_user(host):
    host.configure('[cpu]\npartition = "none"')
    host.start_placed("upf", f"--cpus 2 --vf {PF}=1", "buffer 16 browse 1 ready sleep")
    host.start_placed("far", f"--cpus 2 --near {FAR_PF}", "buffer 16 ready sleep")
    host.service(
        "redis",
        "buffer 32 browse 1 ready sleep",
        "-p CPUAffinity=6 -p NUMAPolicy=bind -p NUMAMask=1",
    )
    host.connect(host.netdev("upf"))
    host.run(f"""systemd-run -q --unit test-load ip netns exec peer workload send 192.0.2.1 1000000
        systemd-run -q --unit test-hog taskset -c {host.cpus("far").first} workload spin
        runuser -u nobody -- env SHELL=/bin/sh tmux new-session -d -x 80 -y 24 numapin top""")
    tmux = "runuser -u nobody -- tmux"
    host.wait_for(f"{tmux} capture-pane -p | grep -q test-redis")
    screen = host.run(f"sleep 5; {tmux} capture-pane -p").out
    print(screen)
    rows = {line.split()[0]: line.split() for line in screen.splitlines() if line}
    assert rows["upf"][6] == rows["far"][6] == "0%" and int(rows["test-redis.service"][6][:-1]) > 95
    assert int(rows["far"][8][:-1]) > 40 > int(rows["upf"][8][:-1])
    assert float(rows["test-hog.service"][4]) > 0.3 and rows["upf"][7] == "0"
    assert re.search(r"on node 1: \d+ packets/s, interrupts on other nodes: 0%", screen)
    host.run(f"{tmux} resize-window -x 30 -y 5; sleep 3; {tmux} send-keys Down q")
    host.wait_for(f"! {tmux} has-session")

    device = host.claim("upf")["placement"]["devices"][0]["pci_address"]
    host.run(
        f"for n in $(ls /sys/bus/pci/devices/{device}/msi_irqs); do echo 0 > /proc/irq/$n/smp_affinity_list; done"
    )
    (upf,) = (one for one in host.numapin("top")["workloads"] if one["name"] == "upf")
    assert upf["cross_node_packets_per_second"] > 10


def test_a_playbook_changes_what_it_must_and_nothing_the_second_time(host):
    for file in (path for path in COLLECTION.rglob("*") if path.suffix in (".py", ".yml", ".md")):
        host.write(f"/run/test/source/{file.relative_to(COLLECTION)}", file.read_text())
    host.write("/run/test/site.yml", PLAYBOOK)
    host.write(
        "/etc/systemd/system/test-w.service", "[Service]\nExecStart=/usr/local/bin/workload sleep"
    )
    setup = "export LC_ALL=C.UTF-8 HOME=/run/test; cd /run/test"
    host.run(
        f"""{setup}; ansible-galaxy collection install ./source </dev/null | cat
        systemctl daemon-reload; systemctl start test-w""",
        timeout=300,
    )
    pid = host.run("systemctl show -P MainPID test-w").out

    def play(cpus, flags="", state="present"):
        command = f"ansible-playbook -e cpus={cpus} -e state={state} {flags} site.yml"
        out = host.run(f"{setup}; {command} </dev/null 2>&1 | cat", check=False, timeout=400).out
        changed, failed = re.search(r"changed=(\d).*failed=(\d)", out).groups()
        return "failed" if int(failed) else "changed" if int(changed) else "ok", out

    assert play(2)[0] == "changed" and len(host.mask(pid)) == 2
    assert play(2)[0] == "ok"
    outcome, out = play(4, "--check --diff")
    assert outcome == "changed" and re.search(r'\+ +"cpus": "?4', out) and len(host.mask(pid)) == 2
    assert play(4)[0] == "changed" and len(host.mask(pid)) == 4
    declared = host.read("/etc/numapin/workloads.d/w.json")
    outcome, out = play(99)
    assert outcome == "failed" and "does not fit" in out
    assert host.read("/etc/numapin/workloads.d/w.json") == declared
    assert play(4, state="absent")[0] == "changed" and len(host.mask(pid)) == 16
    assert play(4, state="absent")[0] == "ok"
