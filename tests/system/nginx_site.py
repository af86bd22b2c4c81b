"""A daemon and a real nginx, with a master and a worker, whose module is built with ASan."""

import contextlib
import os
import signal
import socket
import struct
import subprocess

from harness import BUILD, free_port, running, wait_until
from peers import NGINX_MODULE, await_port, children, nginx_command
from wire import Http, policy_with


def sanitized(directory):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    settings = f"log_path={directory}/sanitizer:exitcode=0"
    return dict(os.environ, LD_PRELOAD=runtime, ASAN_OPTIONS=settings, UBSAN_OPTIONS=settings)


class ModuleSite(contextlib.ExitStack):
    """Ends by stopping nginx gracefully, which shows any request or memory that was left behind."""

    def __init__(self, rateweir):
        super().__init__()
        self.rateweir, self.directory = rateweir, rateweir.directory
        self.address = f"unix:{self.directory}/resp.sock"
        self.port, self.h2_port = free_port(), free_port()
        (self.directory / "index.html").write_text("index")
        (self.directory / "htpasswd").write_text("alice:{PLAIN}pw\nbob:{PLAIN}pw\n")

    def policy(self, rules, **listen):
        return policy_with("resp", None, rules, resp=self.address, **listen)

    def command(self, server="", http="", root="try_files /index.html =404;"):
        return nginx_command(self.directory, f"""
            rateweir_server {self.address};
            log_format verdicts "$request_uri $status $rateweir_verdict $rateweir_rule";
            {http}
            server {{
                listen 127.0.0.1:{self.port};
                listen 127.0.0.1:{self.h2_port} http2;
                access_log {self.directory}/access.log verdicts;
                root {self.directory};
                rateweir on;
                location / {{ {root} }}
                {server}
            }}""", modules=[BUILD / "asan" / NGINX_MODULE], workers=1)

    def start(self, rules, *parts, listen={}, **named_parts):
        self.rateweir.start(self.policy(rules, **listen))
        return self.start_nginx(*parts, **named_parts)

    def start_nginx(self, *parts, **named_parts):
        self.nginx = self.enter_context(
            running(self.command(*parts, **named_parts), env=sanitized(self.directory)))
        self.callback(self.stop)
        await_port(self.port)
        return self

    def stop(self):
        self.nginx.send_signal(signal.SIGQUIT)
        self.nginx.wait(20)
        errors = self.errors()
        assert "[alert]" not in errors and "runtime error" not in errors, errors
        for report in (path.read_text() for path in self.directory.glob("sanitizer.*")):
            # nginx itself leaves a few blocks at its exit.
            assert "LeakSanitizer: detected" in report and "nginx-module/" not in report, report

    def refusal(self, *parts, **named_parts):
        done = subprocess.run([*self.command(*parts, **named_parts), "-t"], text=True,
                              capture_output=True, env=sanitized(self.directory))
        assert done.returncode == 1, done.stderr
        return done.stderr

    def reload(self):
        """Returns the old worker, which must still have a request, once it takes no more."""
        old, = children(self.nginx.pid)
        self.nginx.send_signal(signal.SIGHUP)
        wait_until(lambda: "shutting down" in open(f"/proc/{old}/cmdline").read(), "the reload")
        return old

    def errors(self):
        return (self.directory / "nginx.log").read_text(errors="replace")

    def logged(self, count):
        """The access log, once it has that many lines."""
        def lines():
            return (self.directory / "access.log").read_text().splitlines()
        wait_until(lambda: len(lines()) >= count, f"{count} lines in the log")
        return lines()

    def connect(self, source="127.0.0.1"):
        return self.enter_context(contextlib.closing(Http(self.port, source)))

    def ask(self, *arguments, source="127.0.0.1", **options):
        with contextlib.closing(Http(self.port, source)) as client:
            return client.ask(*arguments, **options)

    def statuses(self, count, *arguments, **options):
        return [self.ask(*arguments, **options).status for _ in range(count)]


def hang_up(client):
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: open(f"/proc/{pid}/stat").read().rsplit(")")[1].split()[0] == "T", "a stop")
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
