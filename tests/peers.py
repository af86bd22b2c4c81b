"""The other programs that tests and benchmarks run beside ours."""

import os
import socket
from pathlib import Path

from harness import BUILD, wait_until

NODE_MODULES = BUILD / "tools/node/node_modules"
NODE_ENV = dict(os.environ, NODE_PATH=str(NODE_MODULES))
NGINX_MODULE = "ngx_http_rateweir_module.so"
# A test with one of these as a parameter is marked `conda`. Others mark themselves.
CONDA_PEERS = ("traefik", "valkey", "current redis-py", "current nginx", "current caddy")


def conda_tool(name):
    path = BUILD / "tools/conda/bin" / name
    assert path.exists(), f"{name} comes from conda-forge: see `make test-conda`"
    return path


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def await_port(port):
    wait_until(lambda: accepts(port), f"a server on port {port}", 60)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def nginx_command(directory, http, connections=512, modules=(), workers=0):
    """An nginx with `http` as its http {} block and all its files in `directory`.

    Without `workers`, it is one process.
    """
    processes = f"worker_processes {workers};" if workers else "master_process off;"
    paths = "".join(f"{kind}_temp_path {directory}/nginx-{kind};"
                    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(f"""
        {"".join(f"load_module {module};" for module in modules)}
        daemon off; user root; {processes} pid {directory}/nginx.pid;
        events {{ worker_connections {connections}; }}
        http {{ access_log off; {paths}
            {http}
        }}""")
    return ["nginx", "-p", directory, "-e", directory / "nginx.log", "-c", "nginx.conf"]
