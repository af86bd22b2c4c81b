"""Server CPU for one gRPC decision, against the HTTP door."""

from servers import Servers, compare, run_client
from harness import BUILD, free_port
from wrk_load import wrk_load

KEYS = 100_000
OURS, HTTP = "gRPC, 100 streams on a connection", "our own HTTP door"


def start_rateweir(servers, door):
    port = free_port()
    return port, servers.start_rateweir(f"""
        listen: {{{door}: "127.0.0.1:{port}"}}
        requests: [{{name: plan, key: [user], limit: 1000/min}}]""")


def grpc_case(servers, calls, streams):
    port, pid = start_rateweir(servers, "grpc")

    def load():
        run_client(BUILD / "tests/bench/grpc_load", port, KEYS, calls, streams)
        return calls
    return pid, load


def main():
    with Servers() as servers:
        port, pid = start_rateweir(servers, "http")
        cases = {OURS: grpc_case(servers, 400_000, 100),
                 "gRPC, one call at a time": grpc_case(servers, 25_000, 1),
                 HTTP: (pid, wrk_load(servers, port, KEYS))}
        compare(f"gRPC: {KEYS:,} keys", cases, OURS, {HTTP: 1})


if __name__ == "__main__":
    main()
