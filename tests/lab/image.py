"""Builds a guest's root tree and disk image once, and keeps them in a cache."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

GUEST_FILES = Path(__file__).parent / "guest"
CACHE = Path(os.environ.get("NUMAPIN_LAB_CACHE") or Path.home() / ".cache/numapin-lab")

KERNEL = "linux-image-amd64"
SYSTEM = f"systemd systemd-sysv dbus udev kmod iproute2 procps {KERNEL} zstd python3".split()
COMMON = (
    SYSTEM
    + """libbpf1 python3-bpfcc python3-pyroute2 python3-psutil python3-cffi
    python3-jeepney python3-yaml python3-tomli python3-prometheus-client python3-jinja2
    python3-h11 numactl pciutils ethtool iputils-ping curl irqbalance""".split()
)
CONTROL = (Path(__file__).parents[2] / "packaging/debian/control").read_text()
DEPENDS = re.findall(r"(?m)^ ([a-z][\w-]+)", re.search(r"(?s)\nDepends:(.*?)\n\w", CONTROL)[1])
KERNEL_SOURCES = "src:linux src:linux-signed-amd64 src:linux-base"


class Image(NamedTuple):
    suite: str
    packages: list
    kernel_suite: str = ""  # where its kernel comes from, if not from its own suite
    architecture: str = "amd64"


def flavoured(flavour):
    return [name.replace("amd64", flavour) if name == KERNEL else name for name in COMMON]


IMAGES = {
    # Debian 12's QEMU has no igb, so every guest runs on the QEMU inside the Debian 13 tree.
    "trixie": Image(
        "trixie",
        COMMON
        + """qemu-system-x86 dpdk dpdk-dev podman crun containerd runc libvirt-daemon
        libvirt-daemon-driver-qemu libvirt-daemon-log libvirt-clients libxml2-utils
        libbpf-tools redis-server nginx-light wrk""".split(),
    ),
    "tools": Image("trixie", [*COMMON, *"ansible-core tmux dpdk dpdk-dev tuned".split()]),
    "docker": Image("trixie", [*COMMON, *"docker.io docker-cli docker-compose".split()]),
    "mpi": Image("trixie", [*COMMON, "openmpi-bin"]),
    "bookworm": Image("bookworm", COMMON),
    "backports": Image("trixie", COMMON, "trixie-backports"),
    "realtime": Image("trixie", [*flavoured("rt-amd64"), "rtla"]),
    "linux5": Image("bookworm", COMMON, "bullseye"),
    "arm64": Image("trixie", flavoured("arm64"), architecture="arm64"),
    # A guest has no network, so what the deb says that it needs is there already. No more is.
    **{
        f"clean_{suite}": Image(suite, [*SYSTEM, "iputils-ping", *DEPENDS])
        for suite in ("trixie", "bookworm")
    },
}

# A small initrd halves the time of an emulated boot.
BEFORE = """
mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/usr/share/initramfs-tools/modules.d"
echo MODULES=list > "$1/etc/initramfs-tools/conf.d/lab"
printf '%s\\n' virtio_pci virtio_blk virtio_console ext4 crc32c 9p 9pnet_virtio \
    > "$1/usr/share/initramfs-tools/modules.d/lab"
"""
AFTER = """
echo lab > "$1/etc/hostname"
mkdir "$1/lab"
chroot "$1" systemctl enable lab-shell.service
chroot "$1" systemctl disable irqbalance.service
for unit in containerd libvirtd redis-server nginx; do
    chroot "$1" systemctl disable $unit.service || true
done
chroot "$1" systemctl mask serial-getty@ttyS0.service getty.target timers.target dpdk.service \
    e2scrub_reap.service ldconfig.service systemd-hwdb-update.service systemd-firstboot.service
"""
COPIED = {
    "shell.py": "/usr/local/sbin",
    "bare-init": "/usr/local/sbin",
    "lab-shell.service": "/etc/systemd/system",
}


def mirror():
    """The Debian mirror that this machine's apt uses."""
    if chosen := os.environ.get("NUMAPIN_LAB_MIRROR"):
        return chosen
    targets = subprocess.check_output(
        ["apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)"], text=True
    )
    if found := re.search(r"^Debian (https?://\S+)", targets, re.M):
        return found[1]
    sys.exit("lab: apt knows no Debian mirror; run apt-get update, or set NUMAPIN_LAB_MIRROR")


def ensure(suite):
    """Return the folder that holds `tree/` and `root.img`, building it if the recipe changed."""
    recipe = [
        *IMAGES[suite].packages,
        BEFORE,
        AFTER,
        *((GUEST_FILES / f).read_text() for f in COPIED),
    ]
    if IMAGES[suite].architecture == "arm64":
        recipe.append((GUEST_FILES.parent / "build-arm64").read_text())
    folder = CACHE / f"{suite}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{suite}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "root.img").exists():
            for outdated in CACHE.glob(f"{suite}-*"):
                subprocess.run(as_root("rm", "-rf", "--one-file-system", outdated), check=True)
            build(suite, folder)
    return folder


def as_root(*command):
    return [*([] if os.geteuid() == 0 else ["sudo"]), *map(str, command)]


def _kernel_from(suite):
    """What mmdebstrap needs to take the kernel, and only that, from another suite."""
    pins = f"Package: {KERNEL_SOURCES}\\nPin: release n={suite}\\nPin-Priority: 990\\n"
    hook = f"""--setup-hook=printf '{pins}' > "$1/etc/apt/preferences.d/kernel" """
    return [hook], [f"deb {mirror()} {suite} main"]


def _bootstrap(image, tree):
    after = AFTER if "irqbalance" in image.packages else re.sub(".*irqbalance.*\n", "", AFTER)
    hooks, sources = _kernel_from(image.kernel_suite) if image.kernel_suite else ([], [])
    command = as_root(
        "mmdebstrap",
        "--variant=apt",
        f"--include={','.join(image.packages)}",
        f"--setup-hook={BEFORE}",
        *hooks,
        *(f"--customize-hook=copy-in {name} {place}" for name, place in COPIED.items()),
        f"--customize-hook={after}",
        *(image.suite, tree, mirror(), *sources),
    )
    subprocess.run(command, check=True, cwd=GUEST_FILES)


def build(name, folder):
    print(f"lab: building the {name} image in {folder} (a few minutes, once)", flush=True)
    folder.mkdir()
    image, tree, partial = IMAGES[name], folder / "tree", folder / "root.partial"
    if image.architecture == "amd64":
        _bootstrap(image, tree)
    else:
        words = (folder, mirror(), ensure("trixie") / "tree", ",".join(image.packages))
        subprocess.run(as_root(GUEST_FILES.parent / "build-arm64", *words), check=True)
    print("lab: writing the disk image", flush=True)
    subprocess.run(as_root("/sbin/mke2fs", "-qt", "ext4", "-d", tree, partial, "5G"), check=True)
    subprocess.run(
        as_root("chmod", "a+r", partial, tree / "vmlinuz", tree / "initrd.img"), check=True
    )
    shutil.move(partial, folder / "root.img")


if __name__ == "__main__":
    ensure(sys.argv[1])
