"""What `make demo` shows: a workload beside its VF, and then one that is not."""

import shlex

from tests.lab.host import PEER, PF, Host

STEPS = f"buffer 64 ready wait pages 4096 send {PEER} 500 sleep"


def show(host, command, status=0):
    print(f"\n$ {command}", flush=True)
    result = host.run(command, check=False)
    print(result.out, flush=True)
    if result.status != status:
        raise SystemExit(f"demo: expected exit status {status}, got {result.status}\n{result.err}")


def verify_under_load(host, name, status):
    """The workload allocates and sends as soon as verify says that it samples."""
    host.connect(host.netdev(name))
    start = f"grep -q sampling /run/test/progress; do sleep 0.1; done; kill -USR1 $(cat /run/test/{name})"
    host.run(f": > /run/test/progress; bash -c {shlex.quote(f'until {start}')} &")
    show(host, f"numapin verify {name} --for 5s 2>/run/test/progress", status)
    print(f"(exit status {status})")


def place(host, name, request):
    print(f"\n$ numapin run --name {name} {request} -- ./workload", flush=True)
    host.start_placed(name, request, STEPS)
    print(host.read(f"/run/test/{name}.log"))


def story(host):
    show(host, "numapin topology")
    print("\n# A workload is placed beside its VF.")
    place(host, "upf", f"--cpus 2 --memory 256Mi --vf {PF}=1")
    verify_under_load(host, "upf", 0)
    host.end("upf")

    print("\n# Now another workload has taken the VF's node, so the same request is refused.")
    host.start_placed("ran", f"--cpus 7 --near {PF}")
    show(host, f"numapin plan --name upf --cpus 2 --memory 256Mi --vf {PF}=1", 1)
    print("\n# Under best-effort it runs all the same, on the wrong node, and verify says so.")
    place(host, "upf", f"--cpus 2 --memory 256Mi --vf {PF}=1 --policy best-effort")
    verify_under_load(host, "upf", 1)


def demo(shape):
    with Host(shape).running() as host:
        story(host)
        host.clean()
