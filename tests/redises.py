"""Real Redis and Valkey servers on loopback: alone, under Sentinel, and as a Cluster."""

import contextlib
import signal
import subprocess
import tempfile
from pathlib import Path

import redis

from harness import free_port, wait_until
from peers import accepts, conda_tool

SLOTS = 16384


def server_program(flavour):
    return "redis-server" if flavour == "redis" else conda_tool("valkey-server")


class Authority:
    """A certificate authority, and its one certificate for servers and clients."""

    def __init__(self, directory, names="DNS:localhost"):
        self.directory = tempfile.mkdtemp(dir=directory)
        self.ca, ca_key = self._certify("ca")
        self.cert, self.key = self._certify("server", "-CA", self.ca, "-CAkey", ca_key,
                                            "-addext", f"subjectAltName={names}")
        self.policy = {"ca_file": self.ca, "cert_file": self.cert, "key_file": self.key}

    def _certify(self, name, *options):
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj",
                        f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt", *options],
                       cwd=self.directory, check=True, capture_output=True)
        return f"{self.directory}/{name}.crt", f"{self.directory}/{name}.key"


class Redis:
    """One server, which keeps its port through restarts and saves nothing unless told to.

    With `tls`, an Authority, it speaks nothing else.
    """

    def __init__(self, directory, *settings, flavour="redis", sentinel=False, password=None,
                 tls=None):
        self.directory = Path(tempfile.mkdtemp(dir=directory))
        self.port, self.process = free_port(), None
        self.url = f"{'rediss' if tls else 'redis'}://127.0.0.1:{self.port}"
        if tls:
            settings = ["port 0", f"tls-port {self.port}", f"tls-cert-file {tls.cert}",
                        f"tls-key-file {tls.key}", f"tls-ca-cert-file {tls.ca}",
                        "tls-replication yes", "tls-cluster yes", *settings]
        self.config = self.directory / "redis.conf"
        self.config.write_text("\n".join([
            "bind 127.0.0.1", f"port {self.port}", f"dir {self.directory}", "logfile redis.log",
            *([] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]),
            *([f"requirepass {password}"] if password else []), *settings, ""]))
        self.command = [server_program(flavour), self.config, *["--sentinel"] * sentinel]
        secure = {"ssl": True, "ssl_ca_certs": tls.ca, "ssl_certfile": tls.cert,
                  "ssl_keyfile": tls.key} if tls else {}
        self.client = redis.Redis("127.0.0.1", self.port, password=password, socket_timeout=60,
                                  **secure)
        self.client.response_callbacks = {"INFO": self.client.response_callbacks["INFO"]}

    def __call__(self, *words):
        return self.client.execute_command(*words)

    def launch(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)

    def start(self):
        self.launch()
        wait_until(self._is_ready, "Redis", 60)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, (self.directory / "redis.log").read_text()
        with contextlib.suppress(redis.ConnectionError):
            return accepts(self.port) and self("PING")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.client.connection_pool.disconnect()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def usage_keys(self):
        return [key for key in self("KEYS", "*") if b"{control}" not in key]

    def await_sync(self):
        wait_until(lambda: self("INFO", "replication").get("master_link_status") == "up",
                   "a replica", 60)


class Redises(contextlib.ExitStack):
    """Servers that end with the block."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def unstarted(self, *settings, **options):
        server = Redis(self.directory, *settings, **options)
        self.callback(server.kill)
        return server

    def one(self, *settings, **options):
        return self.unstarted(*settings, **options).start()

    def replica_of(self, master, *settings, **options):
        replica = self.one(f"replicaof 127.0.0.1 {master.port}", *settings, **options)
        replica.await_sync()
        return replica

    def sentinel_of(self, master, *settings, **options):
        """A lone Sentinel, which calls its master "main" and has found its replica."""
        sentinel = self.one(f"sentinel monitor main 127.0.0.1 {master.port} 1",
                            "sentinel down-after-milliseconds main 2000",
                            "sentinel failover-timeout main 5000", *settings, sentinel=True,
                            **options)
        wait_until(lambda: any(b"ok" in replica
                               for replica in sentinel("SENTINEL", "REPLICAS", "main")),
                   "the Sentinel", 60)
        return sentinel

    def node(self, *settings, **options):
        bus = free_port()
        node = self.one("cluster-enabled yes", f"cluster-port {bus}", "cluster-node-timeout 3000",
                        "cluster-require-full-coverage no", *settings, **options)
        node.bus, node.id = bus, node("CLUSTER", "MYID").decode()
        return node

    def cluster(self, count=3, flavour="redis", spares=0, settings=(), host="127.0.0.1", tls=None):
        """Masters that share the slots evenly, followed by any spare nodes."""
        nodes = [self.node(*settings, flavour=flavour, tls=tls) for _ in range(count + spares)]
        for i, node in enumerate(nodes):
            node("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
            if i < count:
                node("CLUSTER", "ADDSLOTSRANGE", i * SLOTS // count, (i + 1) * SLOTS // count - 1)
        for i, node in enumerate(nodes):
            for other in nodes[:i]:
                node("CLUSTER", "MEET", host, other.port, other.bus)
        wanted = [b"cluster_state:ok", b"slots_ok:%d" % SLOTS, b"known_nodes:%d" % len(nodes)]
        for node in nodes:
            wait_until(lambda: all(map(node("CLUSTER", "INFO").count, wanted)), "the Cluster", 60)
        return nodes


def move_slot(slot, source, target, nodes):
    """As `redis-cli --cluster reshard` does it, a few keys at a time."""
    target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
    source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
    while keys := source("CLUSTER", "GETKEYSINSLOT", slot, 2):
        source("MIGRATE", "127.0.0.1", target.port, "", 0, 30000, "KEYS", *keys)
    for node in [target, source, *(node for node in nodes if node not in (source, target))]:
        node("CLUSTER", "SETSLOT", slot, "NODE", target.id)
