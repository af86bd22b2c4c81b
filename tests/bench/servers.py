"""Measures servers by the CPU time that they spend on a load, each against the others."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import Instance, running  # noqa: E402
from peers import await_port  # noqa: E402

CORES = sorted(os.sched_getaffinity(0))
ON_SERVER_CORE = ["taskset", "-c", str(CORES[0])]
ON_CLIENT_CORE = ["taskset", "-c", str(CORES[-1])]
ROUNDS = int(os.environ.get("ROUNDS", 7))


def cpu_seconds(pid):
    """User and system time of every thread, from the scheduler's exact count."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def run_client(*command):
    return subprocess.run([*ON_CLIENT_CORE, *map(str, command)], check=True, text=True,
                          capture_output=True, timeout=120).stdout


class Servers(contextlib.ExitStack):
    """Servers on loopback, all on one core, that end with the block."""

    def __enter__(self):
        super().__enter__()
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

    def start_rateweir(self, policy):
        instance = Instance(tempfile.mkdtemp(dir=self.directory), prefix=ON_SERVER_CORE)
        return self.enter_context(instance).start(policy).process.pid


def measure(cases):
    """`cases` maps a name to (server's pid, load), where `load()` returns the decisions made.

    Returns each one's microseconds a decision in every round. The cases take turns, so that a
    change in the machine's speed falls on all alike; the first round only warms up.
    """
    costs = {name: [] for name in cases}
    for _ in range(1 + ROUNDS):
        for name, (pid, load) in cases.items():
            before = cpu_seconds(pid)
            decisions = load()
            costs[name].append((cpu_seconds(pid) - before) / decisions * 1e6)
    return {name: rounds[1:] for name, rounds in costs.items()}


def print_table(title, costs, subject, targets):
    """Each row's ratio is the median, over the rounds, of its cost to `subject`'s."""
    print(f"\n{title}\n")
    print(f"{'':44}{'µs of CPU':>10}{'a CPU second':>14}{'first row is':>14}  target")
    for name, rounds in costs.items():
        cost = statistics.median(rounds)
        ratio = statistics.median(a / b for a, b in zip(rounds, costs[subject]))
        target = targets.get(name)
        verdict = f"{target:.2f}× {'met' if ratio >= target else 'MISSED'}" if target else ""
        print(f"{name:44}{cost:10.2f}{1e6 / cost:14,.0f}{ratio:13.2f}×  {verdict}")
