"""What runs on the lived-in guest without numapin, and what none of it may lose."""

NIC = "enp193s0"  # on node 0. Its VFs 0 to 2 are in use, and VF 3 is free
PINNED_BY_CPUSET, PINNED_BY_MASK = 7, 6

MOVE_IN = f"""
[ ! -e /run/neighbours ] || exit 0
mkdir /run/neighbours
until [ -e /sys/class/net/{NIC} ]; do sleep 0.2; done
ip link set {NIC} up
echo 4 > /sys/class/net/{NIC}/device/sriov_numvfs
udevadm settle
ip -batch - <<LINKS
link add bond7 type bond mode active-backup
link set {NIC}v0 master bond7
link set bond7 up
link add bridge7 type bridge
link set {NIC}v1 master bridge7 up
link set bridge7 up
netns add tenant
link set {NIC}v2 up
link add link {NIC}v2 name macvlan7 netns tenant type macvlan
LINKS
ip -n tenant link set macvlan7 up
start() {{ systemd-run -q --unit neighbour-$1 "${{@:2}}"; }}
ready() {{ echo ready /run/neighbours/$1 sleep; }}
start memory numactl --membind=0 workload buffer 100 $(ready memory)
start cpuset -p AllowedCPUs={PINNED_BY_CPUSET} workload $(ready cpuset)
start mask sh -c "taskset -c {PINNED_BY_MASK} workload $(ready mask) & wait"
start irqbalance -p RuntimeDirectory=irqbalance irqbalance --foreground
podman run -d --name neighbour --network none workload /workload sleep >/dev/null
podman inspect -f '{{{{.State.Pid}}}}' neighbour > /run/neighbours/container
systemctl show -P MainPID neighbour-irqbalance > /run/neighbours/irqbalance
until [ -s /run/neighbours/memory ]; do sleep 0.2; done
"""

POSSESSIONS = f"""
set +e
cd /run/neighbours
for name in *; do
    read pid < $name
    echo "$name:" $(grep -h -e _allowed_list -e '^0::' /proc/$pid/{{status,cgroup}})
done
for pid in $(pgrep '^kswapd|^kcompactd'); do
    echo "thread $pid:" $(grep Cpus_allowed_list /proc/$pid/status)
done
read pid < memory; echo "pages:" $(grep -o 'bind.* anon=25600 .*' /proc/$pid/numa_maps)
echo "links:" $(ip -o link | grep -o '{NIC}v.: <[^>]*>.* master [a-z0-9]*') $(ip -n tenant -br link)
echo "disk:" $(readlink /sys/class/nvme/nvme0/device/driver) /dev/nvme0n*
for irq in /sys/class/net/{NIC}{{,v0,v1,v2}}/device/msi_irqs/*; do
    read cpu < /proc/irq/${{irq##*/}}/effective_affinity_list
    echo "node of IRQ ${{irq##*/}}: $((cpu / 8))"
done
"""
