"""Measures servers by the CPU time that they spend on a load, each against the others."""

import contextlib
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import BINARY, Instance, running  # noqa: E402
from peers import await_port  # noqa: E402
import report  # noqa: E402

CORES = sorted(os.sched_getaffinity(0))
ON_SERVER_CORE = ["taskset", "-c", str(CORES[0])]
ON_CLIENT_CORE = ["taskset", "-c", str(CORES[-1])]
ROUNDS = int(os.environ.get("ROUNDS", 3))
TURN = 0.04  # seconds
PERCENTILES = 50, 99, 99.9


def cpu_seconds(pid):
    """User and system time of every thread, from the scheduler's exact count. A tuple is summed."""
    if isinstance(pid, tuple):
        return sum(map(cpu_seconds, pid))
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


clients = []  # that are running now


def run_client(*command, **options):
    with running([*ON_CLIENT_CORE, *command], stdout=subprocess.PIPE, text=True,
                 **options) as client:
        clients.append(client)
        try:
            output = client.communicate(timeout=120)[0]
        finally:
            clients.remove(client)
    assert client.returncode == 0, command
    return output


class Servers(contextlib.ExitStack):
    """Servers on loopback, all on one core, that end with the block."""

    def __enter__(self):
        super().__enter__()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rw-")))
        return self

    def file(self, name, text):
        (self.directory / name).write_text(text)
        return self.directory / name

    def start(self, port, *command, **options):
        process = self.enter_context(
            running([*ON_SERVER_CORE, *command], stdout=subprocess.DEVNULL, **options))
        await_port(port)
        return process.pid

    def start_rateweir(self, policy, binary=BINARY):
        instance = Instance(tempfile.mkdtemp(dir=self.directory), ON_SERVER_CORE, binary=binary)
        return self.enter_context(instance).start(policy).process.pid


def take_turns(loads):
    """Runs the loads, letting one's client run at a time, and returns their results."""
    with ThreadPoolExecutor(len(loads)) as pool:
        results = [pool.submit(load) for load in loads]
        while not all(result.done() for result in results):
            if not clients:
                time.sleep(TURN)
            for chosen in list(clients):
                for client in list(clients):
                    client.send_signal(signal.SIGCONT if client is chosen else signal.SIGSTOP)
                time.sleep(TURN)
        return [result.result() for result in results]


def measure(cases, count=ROUNDS, warming=1):
    """`cases` maps a name to (its own server's pid, load); `load()` returns the decisions made.

    Returns each one's microseconds a decision in every round; a first round only warms up. A
    shared machine's speed drifts by a third within seconds, so the cases take very short turns.
    """
    pids, loads = zip(*cases.values())
    assert len(set(pids)) == len(pids), "each case needs a server of its own"
    rounds = []
    for _ in range(warming + count):
        before = [cpu_seconds(pid) for pid in pids]
        rounds.append([(cpu_seconds(pid) - start) / decisions * 1e6
                       for pid, start, decisions in zip(pids, before, take_turns(loads))])
    return dict(zip(cases, zip(*rounds[warming:])))


def compare(title, cases, subject, targets):
    """Measures `subject` against one other case at a time, and prints the table.

    With more taking turns, work that a server does by the clock, such as saving its state, would
    fall on too few decisions.
    """
    pairs = {name: measure({subject: cases[subject], name: case})
             for name, case in cases.items() if name != subject}
    beside = {name: pair[subject] for name, pair in pairs.items()}
    costs = {subject: sum(beside.values(), ()), **{name: pairs[name][name] for name in pairs}}
    print_table(title, costs, subject, targets, beside)


def print_table(title, costs, subject, targets, beside=None):
    """Each row's ratio is the median, over the rounds, of its cost to `subject`'s.

    `beside` has `subject`'s rounds for the rows that were measured apart.
    """
    print(f"\n{title}\n")
    print(f"{'':44}{'µs of CPU':>10}{'a CPU second':>14}{'first row is':>14}  target")
    for name, rounds in costs.items():
        cost = statistics.median(rounds)
        ours = (beside or {}).get(name, costs[subject])
        ratio = statistics.median(a / b for a, b in zip(rounds, ours))
        target = targets.get(name)
        verdict = f"{target:.2f}× {'met' if ratio >= target else 'MISSED'}" if target else ""
        print(f"{name:44}{cost:10.2f}{1e6 / cost:14,.0f}{ratio:13.2f}×  {verdict}")


def compare_inputs(title, peer, inputs, start_pair):
    """`start_pair(servers, input)` gives our case and the peer's. They get one round.

    A crowd gets no warming round, since its client takes many seconds to connect.
    """
    rows = []
    for name, each in inputs.items():
        with Servers() as servers:
            pair = dict(enumerate(start_pair(servers, each)))
            [ours], [theirs] = measure(pair, 1, warming=int(not each.connections)).values()
        rows.append([name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}×"])
    report.print_table(title, ["input", "Rateweir, µs of CPU", peer, "Rateweir is"], rows)


def compare_latencies(title, cases):
    """Each load runs alone and flat out. Its `latencies()` are microseconds at the PERCENTILES."""
    report.print_table(title, ["server", *(f"p{each}, µs" for each in PERCENTILES)],
                       [[name, *(f"{time:,.0f}" for time in load.latencies())]
                        for name, (_, load) in cases.items()])
