"""Debian's kernels under QEMU, each with a root in memory that holds only what a test names."""

import re
import shutil
import subprocess
from pathlib import Path

from harness import BUILD

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
uname -sr
%s
poweroff -f
"""
# With a thread for each processor, QEMU 7.2 may keep the breakpoint that Linux sets while it
# patches its own code, and the guest then dies with these words. One thread is safe, but slower.
EMULATOR_FAULT = re.compile(r"int3: 0000 \[#1\]")


def make_initramfs(kernel, directory, script, programs, modules):
    root = directory / "root"
    files = {"bin/busybox": shutil.which("busybox")}
    for program in programs:
        files[f"usr/bin/{Path(program).name}"] = program
        libraries = subprocess.check_output(["ldd", program], text=True)
        files.update({path[1:]: path for path in re.findall(r"/\S+", libraries)})
    for pattern in modules:
        files.update({path.relative_to(kernel / "root"): path for path in kernel.rglob(pattern)})
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    for name in ("proc", "sys", "dev", "run", "tmp"):
        (root / name).mkdir(parents=True)
    (root / "init").write_text(INIT % script)
    (root / "init").chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc > ../initramfs", shell=True, cwd=root,
                   check=True)
    return directory / "initramfs"


def qemu_command(version, directory, script, programs, modules=(), thread="single"):
    """Runs a script on that Linux, with its console on standard input and output, and no NIC."""
    kernel = BUILD / f"linux-{version}"
    return ["qemu-system-x86_64", "-accel", f"tcg,thread={thread}", "-cpu", "qemu64", "-smp", "2",
            "-m", "1024", "-nographic", "-no-reboot", "-nic", "none", "-kernel", kernel / "vmlinuz",
            "-initrd", make_initramfs(kernel, directory, script, programs, modules),
            "-append", "console=ttyS0 quiet panic=-1"]


def boot(version, directory, script, programs, modules=()):
    """Runs a script to its end with processors in parallel, and returns what the console showed."""
    command = qemu_command(version, directory, script, programs, modules, thread="multi")
    for _ in range(3):
        console = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                                 errors="replace", timeout=2400).stdout
        if not EMULATOR_FAULT.search(console):
            break
    assert f"Linux {version}." in console, console
    return console
