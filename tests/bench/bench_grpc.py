"""Server CPU for one gRPC decision, against the HTTP door."""

from servers import Servers, measure, print_table, run_client
from harness import BUILD, free_port
from wrk_load import wrk_load

KEYS = 100_000
OURS, HTTP = "gRPC, 100 streams on a connection", "our own HTTP door"


def grpc_load(port, calls, streams):
    def load():
        run_client(BUILD / "tests/bench/grpc_load", port, KEYS, calls, streams)
        return calls
    return load


def main():
    grpc, http = free_port(), free_port()
    with Servers() as servers:
        pid = servers.start_rateweir(f"""
            listen: {{grpc: "127.0.0.1:{grpc}", http: "127.0.0.1:{http}"}}
            requests: [{{name: plan, key: [user], limit: 1000/min}}]""")
        cases = {OURS: (pid, grpc_load(grpc, 200_000, 100)),
                 "gRPC, one call at a time": (pid, grpc_load(grpc, 10_000, 1)),
                 HTTP: (pid, wrk_load(servers, http, KEYS))}
        print_table(f"gRPC: {KEYS:,} keys", measure(cases), OURS, {HTTP: 1})


if __name__ == "__main__":
    main()
