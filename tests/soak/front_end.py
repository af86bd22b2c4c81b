"""A real nginx with the module as it is shipped: a sanitizer's memory would hide any growth."""

import contextlib
import signal

from harness import BUILD, free_port, running, wait_until
from peers import NGINX_MODULE, await_port, children, nginx_command
from wire import Http

WORKERS = 2


class Nginx(contextlib.ExitStack):
    def __init__(self, daemon, address):
        super().__init__()
        self.daemon, self.name, self.port = daemon, f"{daemon.name}'s nginx", free_port()
        self.directory = daemon.directory
        (self.directory / "index.html").write_text("index")
        # With `reuseport`, every worker gets its share of so light a load.
        command = nginx_command(self.directory, f"""
            rateweir_server {address};
            rateweir_timeout 15s;
            server {{
                listen 127.0.0.1:{self.port} reuseport;
                root {self.directory};
                rateweir on;
                add_header X-Verdict $rateweir_verdict always;
                location / {{ try_files /index.html =404; }}
            }}""", modules=[BUILD / NGINX_MODULE], workers=WORKERS)
        self.process = self.enter_context(running(command))
        await_port(self.port)

    def workers(self):
        return sorted(children(self.process.pid))

    def reload(self):
        """Returns once the old workers have ended."""
        old = set(self.workers())
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(now := self.workers()) == WORKERS and old.isdisjoint(now),
                   "nginx's new workers", 60)

    def ask(self, path, user):
        """On a connection of its own, since nginx closes idle ones when it reloads."""
        with contextlib.closing(Http(self.port)) as client:
            return client.ask(path, {"X-User": user})

    def log(self):
        return (self.directory / "nginx.log").read_text(errors="replace")
