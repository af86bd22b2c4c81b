"""Clean Debian 12 systems to try the installation in: as a root directory, or booted."""

import contextlib
import os
import shutil
import subprocess

from harness import BUILD, running

WORK = BUILD / "clean"
KERNEL = BUILD / "linux-6.1"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
HOLD = "usr/sbin/policy-rc.d"
HOUR = 3600

# Nothing outside the root is left in view, and its processes and mounts end with its shell.
ENTER = """
    mount --bind "$0" "$0"; cd "$0"
    mount -t proc proc proc; mount -t sysfs -o ro sysfs sys; mount -t tmpfs tmpfs run
    if [ -n "$1" ]; then mount -t bpf bpf sys/fs/bpf; fi
    pivot_root . mnt; umount -l /mnt; cd /root; exec bash
"""

SHELL_UNIT = """
[Service]
ExecStart=/bin/bash -c 'stty raw -echo; echo ready; cat | bash'
StandardInput=tty
TTYPath=/dev/ttyS1
WorkingDirectory=/root
"""


class Shell:
    """Root's shell in one of those systems."""

    def __init__(self, process):
        self.process = process

    def attempt(self, script):
        """Returns the exit status, and all that was printed."""
        self.process.stdin.write(f"(set -e -o pipefail\n{script}\n) </dev/null 2>&1\n"
                                 "printf '\\n@exit %d\\n' $?\n")
        self.process.stdin.flush()
        printed = ""
        for line in self.process.stdout:
            if line.startswith("@exit "):
                print(f"$ {script}\n{printed}", end="", flush=True)
                return int(line.split()[1]), printed.strip()
            printed += line
        raise AssertionError(f"the shell ended during: {script}\n{printed}")

    def run(self, script):
        status, printed = self.attempt(script)
        assert status == 0, printed[-4000:]
        return printed

    def fails(self, script):
        status, printed = self.attempt(script)
        assert status != 0, printed
        return printed


def talking(command, **options):
    return running(["timeout", "--signal=KILL", HOUR, *command], stdin=subprocess.PIPE,
                   stdout=subprocess.PIPE, text=True, errors="replace", **options)


def mirror(label):
    return subprocess.check_output(["apt-get", "indextargets", "--format", "$(REPO_URI)",
                                    "Origin: Debian", f"Label: {label}"], text=True).split()[0]


def base():
    """Made once, from the mirrors that this machine's apt uses."""
    root, draft = WORK / "base", WORK / "draft"
    if not root.exists():
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        subprocess.run(["unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm", draft,
                        mirror("Debian")], check=True, timeout=HOUR)
        with open(draft / "etc/apt/sources.list", "a") as sources:  # as Debian's installer does
            print("deb", mirror("Debian-Security"), "bookworm-security main", file=sources)
        draft.rename(root)
    return root


def fresh_root(name):
    root = WORK / name
    shutil.rmtree(root, ignore_errors=True)
    subprocess.run(["cp", "-a", base(), root], check=True)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    # An online root shares this machine's network, so no package may start a server in it.
    (root / HOLD).write_text("#!/bin/sh\nexit 101\n")
    (root / HOLD).chmod(0o755)
    return root


@contextlib.contextmanager
def entered(root, online=False):
    """Online is for fetching packages. Otherwise the network and the bpffs are the root's own."""
    env = {"PATH": PATH, "HOME": "/root", "LC_ALL": "C.UTF-8", "DEBIAN_FRONTEND": "noninteractive"}
    # Where this machine needs more authorities to reach npm's registry, so does the root.
    if authorities := os.environ.get("NODE_EXTRA_CA_CERTS"):
        shutil.copy(authorities, root / "etc/authorities.pem")
        env["NODE_EXTRA_CA_CERTS"] = "/etc/authorities.pem"
    with talking(["unshare", "--mount", "--pid", "--kill-child", *([] if online else ["--net"]),
                  "sh", "-ec", ENTER, root, "" if online else "bpf"], env=env) as process:
        try:
            yield Shell(process)
        finally:
            process.stdin.close()


@contextlib.contextmanager
def booted(root):
    """Debian's Linux 6.1 and systemd, emulated, with no network device and the root in memory."""
    (root / HOLD).unlink()
    (root / "etc/systemd/system/shell.service").write_text(SHELL_UNIT)
    shutil.copy(next(KERNEL.rglob("veth.ko")), root / "root")
    image = WORK / "root.cpio"
    with open(image, "wb") as file:
        subprocess.run("find . | cpio --quiet -o -H newc", shell=True, cwd=root, stdout=file,
                       check=True)
    with talking(["qemu-system-x86_64", "-accel", "tcg", "-m", "2G", "-nodefaults", "-nic", "none",
                  "-display", "none", "-no-reboot", "-serial", f"file:{WORK}/console.log",
                  "-serial", "stdio", "-kernel", KERNEL / "vmlinuz", "-initrd", image, "-append",
                  "console=ttyS0 panic=-1 rdinit=/sbin/init systemd.wants=shell.service "
                  "systemd.getty_auto=no systemd.mask=getty.target"]) as process:
        assert any("ready" in line for line in process.stdout), f"see {WORK}/console.log"
        shell = Shell(process)
        shell.run("insmod veth.ko")
        yield shell
