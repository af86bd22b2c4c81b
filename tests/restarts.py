"""Restarts of a daemon, and steady clients that would notice a gap."""

import collections
import contextlib
import os
import signal
import socket
import subprocess
import threading
import time

from harness import BINARY, wait_until


def launch(instance, *options):
    with open(instance.log_path, "a") as log:
        return subprocess.Popen([*instance.prefix, BINARY, "run", instance.policy, *options],
                                env=instance.env, stdout=log, stderr=log)


def take_over(instance):
    """Replaces the daemon, and returns once the old one has ended."""
    old, instance.process = instance.process, launch(instance, "--take-over")
    try:
        assert old.wait(60) == 0, instance.log()
    finally:
        old.kill()


def is_running(pid):
    with (contextlib.suppress(FileNotFoundError, ProcessLookupError),
          open(f"/proc/{pid}/stat") as file):
        return file.read().rsplit(")", 1)[1].split()[0] != "Z"


class Service(contextlib.ExitStack):
    """Does to an instance what systemd does with the unit."""

    def __init__(self, instance):
        super().__init__()
        self.instance, self.heard = instance, []
        self.manager = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        instance.env["NOTIFY_SOCKET"] = str(instance.directory / "notify")
        self.manager.bind(instance.env["NOTIFY_SOCKET"])
        self.manager.settimeout(120)
        self.callback(self.stop)

    def start(self):
        self.main = launch(self.instance, "--service", "--unattended")
        self.heard.append(self.manager.recv(4096).decode().split("\n")[0])
        with open(f"/proc/{self.main.pid}/task/{self.main.pid}/children") as children:
            self.daemon = int(children.read())
        return self

    def restart(self):
        old = self.daemon
        self.main.terminate()
        assert self.main.wait(30) == 0
        try:
            self.start()
            wait_until(lambda: not is_running(old), "the old daemon's end")
        finally:
            if is_running(old):
                os.kill(old, signal.SIGKILL)

    def stop(self):
        self.main.send_signal(signal.SIGQUIT)
        return self.main.wait(30)


class Steady:
    """Calls `ask` at a rate, and counts its results and what it raises."""

    def __init__(self, ask, rate=400):
        self.ask, self.rate = ask, rate
        self.results, self.longest = collections.Counter(), 0
        self.is_over = threading.Event()
        self.thread = threading.Thread(target=self._run)

    def _run(self):
        end = time.monotonic() + 600
        while not self.is_over.is_set() and (began := time.monotonic()) < end:
            try:
                self.results[self.ask()] += 1
            except Exception as failure:
                self.results[repr(failure)] += 1
            took = time.monotonic() - began
            self.longest = max(self.longest, took)
            self.is_over.wait(1 / self.rate - took)

    def await_more(self):
        goal = sum(self.results.copy().values()) + 20
        wait_until(lambda: sum(self.results.copy().values()) >= goal, "more requests")

    def __enter__(self):
        self.thread.start()
        self.await_more()
        return self

    def __exit__(self, *_):
        try:
            self.await_more()
        finally:
            self.is_over.set()
            self.thread.join()


def write_customers(path, count):
    path.write_text("user,tier\n" + "".join(f"customer-{n},free\n" for n in range(count)))
