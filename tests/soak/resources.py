"""Memory, descriptors and BPF objects, as the kernel counts them."""

import collections
import contextlib
import json
import re
import subprocess
import time
from pathlib import Path

# `memory.requests` (1 MiB) and SQLite's caches (256 KiB each) may still be filling when the first
# samples are taken.
MEMORY_SLACK_KB = 2048
NGINX_SLACK_KB = 256
# Each of nginx's two clients may have a connection and a file open.
WORKER_SLACK_DESCRIPTORS = 4


def bpf_objects(kind):
    """Others' objects can vanish while they are listed, which makes bpftool's status useless."""
    shown = subprocess.run(["bpftool", "-j", kind, "show"], capture_output=True, timeout=60)
    return {each["id"]: each for each in json.loads(shown.stdout) if "id" in each}


def least(measure):
    """Connections come and go."""
    return min(time.sleep(0.1) or measure() for _ in range(3))


def anonymous_kb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1])


def descriptors(pid):
    return list(Path(f"/proc/{pid}/fdinfo").iterdir())


class Resources:
    def __init__(self, site):
        self.site, self.samples = site, collections.defaultdict(list)
        self.ever_ours = {"prog": set(), "map": set(), "link": set()}

    def count_bpf_objects(self):
        """Those that the daemon was ever seen to have, and that still exist."""
        ours = self.ever_ours
        ours["prog"].add(self.site.network.server.program_id())
        for path in descriptors(self.site.edge.process.pid):
            with contextlib.suppress(FileNotFoundError):
                for kind, number in re.findall(r"(prog|map|link)_id:\s*(\d+)", path.read_text()):
                    ours[kind].add(int(number))
        alive = {kind: bpf_objects(kind) for kind in ours}
        for number in ours["prog"] & alive["prog"].keys():
            ours["map"].update(alive["prog"][number].get("map_ids", ()))
        return sum(len(ours[kind] & alive[kind].keys()) for kind in ours)

    def sample_kernel(self):
        """The kernel frees a replaced program in the background, so a rise is given time."""
        counts = self.samples[f"BPF objects at {self.site.hook}", 0]
        usual, deadline = min(counts, default=0), time.monotonic() + 8
        while (count := self.count_bpf_objects()) > usual and time.monotonic() < deadline:
            time.sleep(0.5)
        counts.append(count)
        self.samples[f"pins at {self.site.hook}", 0].append(len(self.site.pins()))

    def sample_descriptors(self, name, pid, slack=0):
        self.samples[f"descriptors of {name}", slack].append(least(lambda: len(descriptors(pid))))

    def sample_inherited(self):
        """What a restart hands on, and so could pile up. Only meaningful while none is killed."""
        for each in self.site.daemons + self.site.nginxes:
            self.sample_descriptors(f"{each.name} over restarts", each.process.pid)

    def sample_processes(self):
        """Only meaningful while no daemon or worker is replaced."""
        for daemon in self.site.daemons:
            pid = daemon.process.pid
            self.sample_descriptors(daemon.name, pid)
            self.samples[f"kB of {daemon.name}", MEMORY_SLACK_KB].append(anonymous_kb(pid))
        for nginx in self.site.nginxes:
            for number, pid in enumerate(nginx.workers(), 1):
                name = f"{nginx.name} worker {number}"
                self.sample_descriptors(name, pid, WORKER_SLACK_DESCRIPTORS)
                self.samples[f"kB of {name}", NGINX_SLACK_KB].append(anonymous_kb(pid))

    def judge(self):
        for (name, slack), values in self.samples.items():
            few = max(2, len(values) // 5)
            first, last = max(values[:few]), min(values[-few:])
            self.site.expect(last <= first + slack, f"{name} grew: {values}")
            yield name, (f"{values[0]:,} at first, {values[-1]:,} at last, "
                         f"{max(values):,} at most, in {len(values)} samples")
