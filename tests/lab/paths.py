"""The ways by which packets reach a process from the second NIC, each with a subnet of its own."""

from tests.lab.host import FAR_PF, PF

# The device that has the address, its namespace, and the VF below it.
PATHS = {
    "direct": (f"{PF}v0", "", 0),
    "bond": ("bond1", "", 1),
    "bridge": ("bridge1", "", 2),
    "routed": ("inner", "routed", 0),
    "ipvlan": ("ipvlan1", "stacked", 0),
}
PEER_DEVICE = f"{FAR_PF}v3"

BUILD = f"""
sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.arp_ignore=1
ip -batch - <<LINKS
link set {PF}v0 up
link add bond1 type bond mode active-backup
link set {PF}v1 down
link set {PF}v1 master bond1
link set bond1 up
link add bridge1 address $(cat /sys/class/net/{PF}v2/address) type bridge
link set {PF}v2 master bridge1 up
link set bridge1 up
netns add routed
netns add stacked
link add outer type veth peer name inner netns routed
link add link {PF}v0 name ipvlan1 netns stacked type ipvlan mode l2
address add 10.0.0.1/24 dev {PF}v0
address add 10.1.0.1/24 dev bond1
address add 10.2.0.1/24 dev bridge1
address add 10.3.0.9/24 dev outer
link set outer up
LINKS
ip -n routed -batch - <<LINKS
address add 10.3.0.1/24 dev inner
link set inner up
route add default via 10.3.0.9
LINKS
ip -n stacked -batch - <<LINKS
address add 10.4.0.1/24 dev ipvlan1
link set ipvlan1 up
LINKS
ip -n peer -batch - <<LINKS
address add 10.0.0.2/24 dev {PEER_DEVICE}
address add 10.1.0.2/24 dev {PEER_DEVICE}
address add 10.2.0.2/24 dev {PEER_DEVICE}
address add 10.4.0.2/24 dev {PEER_DEVICE}
route replace 10.3.0.0/24 via 10.0.0.1
LINKS
for n in 0 1 2 3 4; do until ip netns exec peer ping -c1 -W1 10.$n.0.1 >/dev/null; do :; done; done
"""

DISMANTLE = f"""
set +e
sysctl -qw net.ipv4.ip_forward=0 net.ipv4.conf.all.arp_ignore=0
ip -n stacked link delete ipvlan1
ip -force -batch - <<LINKS
link delete outer
netns delete routed
netns delete stacked
link delete bond1
link delete bridge1
address flush dev {PF}v0
link set {PF}v0 down
link set {PF}v2 down
LINKS
for n in 0 1 2 4; do ip -n peer address delete 10.$n.0.2/24 dev {PEER_DEVICE}; done
for irq in /sys/class/net/{PF}v[012]/device/msi_irqs/*; do
    echo 8-15 > /proc/irq/${{irq##*/}}/smp_affinity_list
done
true
"""


def address(path):
    return f"10.{list(PATHS).index(path)}.0.1"


def entering(path):
    """A prefix for a command that is to be at the end of this path."""
    return f"ip netns exec {namespace}" if (namespace := PATHS[path][1]) else ""


def steer(path, cpu):
    """An interrupt moves when it next fires."""
    return f"""for irq in /sys/class/net/{PF}v{PATHS[path][2]}/device/msi_irqs/*; do
            echo {cpu} > /proc/irq/${{irq##*/}}/smp_affinity_list 2>/dev/null || true
        done
        ip netns exec peer ping -qc2 -i0.05 {address(path)} >/dev/null"""
