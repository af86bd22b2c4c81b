"""Private network namespaces, joined by veth pairs and with no route out.

Each namespace, and the bpffs, lives only as long as a process that this module holds, so nothing
is left behind even after a crash.
"""

import contextlib
import ctypes
import json
import os
import socket
import subprocess
import tempfile

libc = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS, CLONE_NEWNET = 0x00020000, 0x40000000
MS_REC, MS_PRIVATE = 0x4000, 0x40000
CLIENT_MAC, SERVER_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
SERVER_IPV4, SERVER_IPV6 = "198.51.100.1", "2001:db8:ffff::1"
CLIENT_IPV4, CLIENT_IPV6 = "198.51.100.2", "2001:db8:ffff::2"


def checked(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()) + "; this needs root")


@contextlib.contextmanager
def private_mount(kind, options=None):
    """A directory with a file system that only this process and its later children see."""
    checked(libc.unshare(CLONE_NEWNS))
    checked(libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None))
    with tempfile.TemporaryDirectory(prefix="rw-mount-") as directory:
        checked(libc.mount(kind.encode(), directory.encode(), kind.encode(), 0,
                           options and options.encode()))
        try:
            yield directory
        finally:
            libc.umount2(directory.encode(), 2)


class Host:
    def __init__(self, interface):
        self.interface = interface
        self.holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                       start_new_session=True)
        assert self.holder.stdout.readline(), "cannot make a network namespace; this needs root"
        self.namespace = f"/proc/{self.holder.pid}/ns/net"
        self.prefix = ["nsenter", f"--net={self.namespace}"]
        self.ip("link set lo up")

    def close(self):
        self.holder.communicate()

    def run(self, *command, **options):
        return subprocess.run([*self.prefix, *map(str, command)], text=True, timeout=120,
                              **{"check": True, "stdout": subprocess.PIPE, **options})

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands))

    def link(self, name=None):
        shown = self.run("ip", "-j", "-d", "link", "show", name or self.interface)
        return json.loads(shown.stdout)[0]

    def program_id(self, name=None):
        return self.link(name).get("xdp", {}).get("prog", {}).get("id")

    @contextlib.contextmanager
    def entered(self):
        """Sockets and devices that this thread opens meanwhile belong to the host."""
        with open("/proc/thread-self/ns/net") as home, open(self.namespace) as there:
            checked(libc.setns(there.fileno(), CLONE_NEWNET))
            try:
                yield
            finally:
                checked(libc.setns(home.fileno(), CLONE_NEWNET))

    def socket(self, *arguments):
        with self.entered():
            return socket.socket(*arguments)


class Network(contextlib.ExitStack):
    """A client and a server. The server's default route leads to the client, and ends there."""

    def __init__(self):
        super().__init__()
        self.pin_dir = self.enter_context(private_mount("bpf")) + "/pins"
        self.client = self.enter_context(contextlib.closing(Host("out0")))
        self.server = self.enter_context(contextlib.closing(Host("in0")))
        self.connect()

    def cable(self, number, client_options="", server_options=""):
        self.client.ip(f"link add out{number} address {CLIENT_MAC} {client_options} type veth "
                       f"peer name in{number} address {SERVER_MAC} {server_options} "
                       f"netns {self.server.holder.pid}", f"link set out{number} up")
        self.server.ip(f"link set in{number} up")

    def connect(self):
        self.cable(0)
        self.server.run("sh", "-c", "echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter")
        self.client.ip(f"address add {CLIENT_IPV4}/24 dev out0",
                       f"address add {CLIENT_IPV6}/64 dev out0 nodad")
        self.server.ip(f"address add {SERVER_IPV4}/24 dev in0",
                       f"address add {SERVER_IPV6}/64 dev in0 nodad",
                       f"route add default via {CLIENT_IPV4}",
                       f"route add ::/0 via {CLIENT_IPV6}")
