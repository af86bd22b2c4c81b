"""Runs the packet tables on this kernel, and on the oldest that is supported."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT, run_cmocka

PROGRAMS = [BUILD / "tests/packet" / path.stem
            for path in sorted(ROOT.glob("tests/packet/*_test.c"))]
INIT = """#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
/bin/busybox mount -t sysfs sys /sys
/bin/busybox uname -r
for test in /tests/*; do $test; echo "RESULT $test $?"; done
/bin/busybox poweroff -f
"""


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.name)
def test_on_this_kernel(program):
    run_cmocka(program)


def make_initramfs(directory):
    root = directory / "root"
    files = {"bin/busybox": shutil.which("busybox")}
    for program in PROGRAMS:
        files[f"tests/{program.name}"] = program
        libraries = subprocess.check_output(["ldd", program], text=True)
        files.update({path[1:]: path for path in re.findall(r"/\S+", libraries)})
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    for name in ("proc", "sys"):
        (root / name).mkdir()
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc > ../initramfs", shell=True, cwd=root,
                   check=True)
    return directory / "initramfs"


def test_on_linux_6_1(tmp_path: Path):
    console = subprocess.run(
        ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-smp", "2", "-m", "1024",
         "-nographic", "-no-reboot", "-nic", "none", "-kernel", BUILD / "linux-6.1/vmlinuz",
         "-initrd", make_initramfs(tmp_path), "-append", "console=ttyS0 quiet panic=-1"],
        stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace",
        timeout=1500).stdout
    assert re.search(r"6\.1\.0-", console), console
    results = dict(re.findall(r"RESULT /tests/(\w+) (\d+)", console))
    assert results == {program.name: "0" for program in PROGRAMS}, console
