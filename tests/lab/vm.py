"""Boots a guest, or joins one that is up, and runs shell scripts in it."""

import fcntl
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.lab import image
from tests.lab.shapes import SHAPES

PROJECT = Path(__file__).parents[2]
LIFETIME = "4h"
BOOT_SECONDS = 400
CROSS_COMPILER = "aarch64-linux-gnu-gcc"
API_SERVER = "10.0.2.100:6443"

INSTALL = """
[ ! -d /run/systemd/system ] || systemctl stop verifier 2>/dev/null || true
mountpoint -q /lab || mount -t 9p -o trans=virtio,msize=512000 share /lab
cp -rp --remove-destination /lab/root/. /
[ ! -e /lab/root/usr/libexec ] || /usr/libexec/numapin/podman-hooks add
"""


@dataclass
class Result:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def has_kvm():
    """Some hosts have a /dev/kvm that runs only paravirtual kernels, so ask the CPU too."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return bool(flags & {"vmx", "svm"}) and os.access("/dev/kvm", os.R_OK | os.W_OK)


@contextmanager
def building():
    """Two builds of the project at once would share its build folder."""
    (PROJECT / "build").mkdir(exist_ok=True)
    with open(PROJECT / "build/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def in_tree(tree, program):
    """A command line that runs a guest's own program on this machine."""
    libraries = tree / "usr/lib/x86_64-linux-gnu"
    return [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, tree / program]


def compile_for(suite, library):
    """As installing a package does. The daemon may not, and emulation makes it slow."""
    tree = image.ensure("trixie" if suite == "arm64" else suite) / "tree"
    command = [*in_tree(tree, "usr/bin/python3"), "-BS", "-m", "compileall", "-q", library]
    command += ["-d", "/usr/lib/python3/dist-packages"]
    subprocess.run(command, check=True, env={"PYTHONHOME": tree / "usr"})


def cross_compile(library):
    """The core and the probes, in place of the wheel's own, which are for this machine."""
    probes = [PROJECT / "csrc/build_probes.py", library / "numapin/bpf/probes.bpf", "aarch64"]
    subprocess.run([sys.executable, *probes], check=True)
    include, sources = image.ensure("arm64") / "tree/usr/include", PROJECT / "csrc"
    generated = max(PROJECT.glob("build/temp.*/numapin.plan._core.c"), key=os.path.getmtime)
    flags = ["-O2", "-shared", "-fPIC", f"-I{sources}", f"-I{next(include.glob('python3*'))}"]
    (module,) = library.glob("numapin/plan/_core*.so")
    files = [generated, *sources.glob("*.c"), "-o", module]
    subprocess.run([CROSS_COMPILER, *flags, "-idirafter", include, *files], check=True)


def stage(root, suite):
    """Lays out what the guest gets: the workloads, and numapin from a built wheel."""
    shutil.rmtree(root, ignore_errors=True)
    (programs := root / "usr/local/bin").mkdir(parents=True)
    for program in image.GUEST_FILES.glob("*.py"):
        if program.name not in image.COPIED:
            shutil.copy(program, programs / program.stem)
    source = image.GUEST_FILES / "workload.c"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-static", "-pthread"]
    compiler = CROSS_COMPILER if suite == "arm64" else "cc"
    subprocess.run([compiler, *flags, source, "-o", programs / "workload"], check=True)
    if suite.startswith("clean"):
        return
    library = root / "usr/lib/python3/dist-packages"
    with tempfile.TemporaryDirectory() as wheels, building():
        for stale in PROJECT.glob("build/lib.*/numapin/**/*.py"):
            stale.unlink()
        build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", wheels, PROJECT]
        subprocess.run(build, check=True, capture_output=True)
        zipfile.ZipFile(next(Path(wheels).glob("*.whl"))).extractall(library)
        if suite == "arm64":
            cross_compile(library)
    compile_for(suite, library)
    (root / "usr/bin").mkdir()
    (root / "usr/bin/numapin").write_text(
        "#!/usr/bin/python3\nfrom numapin.cli.main import main\nraise SystemExit(main())\n"
    )
    (root / "usr/bin/numapin").chmod(0o755)
    install = [PROJECT / "packaging/install", root]
    subprocess.run(install, check=True, env=os.environ | {"PYTHON": sys.executable, "CC": compiler})
    for unwanted in ("etc", "usr/share/man"):
        shutil.rmtree(root / unwanted)


class Guest:
    def __init__(self, shape):
        self.shape = shape
        self.folder = image.CACHE / "guests" / shape.name
        self._connection = None
        self._pending = b""

    def pid(self):
        with suppress(OSError, ValueError):
            pid = int((self.folder / "pid").read_text())
            if str(self.folder).encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
        return None

    @contextmanager
    def in_use(self):
        """Booting a guest stops the others, but for those that a test or a benchmark is using."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / "in-use", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def is_in_use(self):
        try:
            with open(self.folder / "in-use") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _bridge(self):
        """One address on the guest's hub leads to the loopback port that the file `port` names."""
        script = self.folder / "bridge"
        script.write_text(
            f"exec 3<>/dev/tcp/127.0.0.1/$(cat {self.folder}/port)\ncat <&3 & cat >&3; kill $!\n"
        )
        forward = f"guestfwd=tcp:{API_SERVER}-cmd:bash {script}"
        return (
            *("-netdev", f"user,id=bridge,restrict=on,ipv6=off,{forward}"),
            *("-netdev", "hubport,id=bridged,hubid=0,netdev=bridge"),
        )

    def _machine(self, disk):
        """QEMU and its board. Arm's needs its firmware, as only ACPI can give a PCI bus a node."""
        tools = disk / "qemu" if self.shape.is_arm else image.ensure("trixie") / "tree"
        program = "qemu-system-aarch64" if self.shape.is_arm else "qemu-system-x86_64"
        command = [
            *("env", f"QEMU_MODULE_DIR={tools}/usr/lib/x86_64-linux-gnu/qemu"),
            *in_tree(tools, f"usr/bin/{program}"),
            *("-L", tools / "usr/share/qemu", "-L", tools / "usr/share/seabios"),
        ]
        if self.shape.is_arm:
            board = (
                "-machine virt,gic-version=3,iommu=smmuv3 -accel tcg,thread=single -cpu cortex-a72"
            )
            firmware = tools / "usr/share/qemu-efi-aarch64/QEMU_EFI.fd"
            return [*command, *board.split(), "-bios", firmware]
        cpu = "-accel tcg,thread=single -cpu Nehalem" + ",+pdpe1gb" * self.shape.is_fresh
        if self.shape.counts_instructions:
            cpu += " -icount shift=0,sleep=on"
        elif has_kvm():
            cpu = "-accel kvm -cpu host"
        return [*command, "-machine", "q35", *cpu.split()]

    def _command(self, arguments):
        disk, console = image.ensure(self.shape.suite), "ttyAMA0" if self.shape.is_arm else "ttyS0"
        kernel = f"root=/dev/vda rw console={console} panic=-1 mitigations=off tsc=reliable"
        kernel += " nowatchdog quiet cryptomgr.notests "
        kernel += self.shape.kernel_arguments if arguments is None else arguments
        drive = f"{disk}/root.img,snapshot=on"
        if self.shape.is_fresh:  # its disk must outlast QEMU
            drive = f"{self.folder}/root.img,cache=unsafe"
            if arguments is None:
                copy = ["cp", "--sparse=always", disk / "root.img", self.folder / "root.img"]
                subprocess.run(copy, check=True)
        else:
            kernel += " intel_iommu=on iommu=pt"
        return [
            *("timeout", LIFETIME, "nice", *self._machine(disk), "-nodefaults", "-display", "none"),
            *self.shape.hardware(),
            *(self._bridge() if self.shape.reaches_api_server else ()),
            *("-drive", f"file={drive},format=raw,id=disk,if=none"),
            *("-device", "virtio-blk-pci,drive=disk,bus=pcie.0"),
            *("-fsdev", f"local,id=share,path={self.folder}/share,security_model=none"),
            *("-device", "virtio-9p-pci,fsdev=share,mount_tag=share,bus=pcie.0"),
            *("-chardev", f"socket,id=shell,path={self.folder}/shell,server=on,wait=off"),
            *(
                "-device",
                "virtio-serial-pci,bus=pcie.0",
                "-device",
                "virtserialport,chardev=shell,name=shell",
            ),
            *("-serial", f"file:{self.folder}/console", "-pidfile", self.folder / "pid"),
            *(
                "-kernel",
                disk / "tree/vmlinuz",
                "-initrd",
                disk / "tree/initrd.img",
                "-append",
                kernel,
            ),
        ]

    def start(self, arguments=None):
        """Boots it unless it is up. Either way, the guest gets today's source."""
        (self.folder / "share").mkdir(parents=True, exist_ok=True)
        if not self.pid():
            for other in map(Guest, SHAPES.values()):
                if not other.is_in_use():
                    other.stop()
            command = self._command(arguments)
            print(
                f"lab: booting {self.shape.name} ({'KVM' if has_kvm() else 'emulated'})", flush=True
            )
            with open(self.folder / "qemu.log", "w") as log:
                self._qemu = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        stage(self.folder / "share/root", self.shape.suite)
        self.wait_until_up()
        self.run(INSTALL)

    def wait_until_up(self, old_boot=""):
        deadline = time.monotonic() + BOOT_SECONDS
        while time.monotonic() < deadline and self.pid():
            with suppress(OSError):
                if self._exchange("cat /proc/sys/kernel/random/boot_id", 2).out != old_boot:
                    if self.shape.systemd:
                        self.run("systemctl is-system-running --wait", check=False)
                    return
            time.sleep(0.5)
        logs = (self.folder / name for name in ("qemu.log", "console"))
        tails = "\n".join(log.read_text(errors="replace")[-3000:] for log in logs if log.exists())
        raise RuntimeError(f"{self.shape.name} did not boot:\n{tails}")

    def reboot(self):
        old_boot = self.run("cat /proc/sys/kernel/random/boot_id").out
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot")
        self.wait_until_up(old_boot)
        self.run("mount -t 9p -o trans=virtio,msize=512000 share /lab")

    def restart_with(self, arguments):
        """As a boot loader would: the same disk, and these in place of the shape's own arguments."""
        self.run("sync; systemd-run --on-active=1 --timer-property=AccuracySec=100ms poweroff")
        while self.pid():
            time.sleep(0.2)
        self._connection, self._pending = None, b""
        self.start(arguments)

    def stop(self):
        if pid := self.pid():
            os.kill(pid, signal.SIGTERM)
            while self.pid():
                time.sleep(0.1)

    def _exchange(self, script, timeout):
        if self._connection is None:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(str(self.folder / "shell"))
            self._connection = connection
        job = {"id": uuid.uuid4().hex, "script": script, "timeout": max(timeout, 30)}
        self._connection.settimeout(timeout + min(timeout, 20))
        self._connection.sendall(b"\n" + json.dumps(job).encode() + b"\n")
        while True:
            while b"\n" not in self._pending:
                if not (chunk := self._connection.recv(1 << 20)):
                    raise ConnectionError(f"{self.shape.name} went down")
                self._pending += chunk
            line, _, self._pending = self._pending.partition(b"\n")
            if job["id"].encode() in line:
                reply = json.loads(line)
                return Result(reply["status"], reply["out"].rstrip("\n"), reply["err"])

    def run(self, script, check=True, timeout=120):
        """Runs under `bash -e`, as root."""
        result = self._exchange(script, timeout)
        assert not (check and result.status), (
            f"{script}\nexit {result.status}\n{result.out}\n{result.err[-2000:]}"
        )
        return result

    def write(self, path, text):
        self.run(f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(text)} > {path}")

    def wait_for(self, condition, seconds=90):
        self.run(f"until {condition}; do sleep 0.1; done", timeout=seconds)
