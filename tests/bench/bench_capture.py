"""`replay` of a capture: packets a second, and memory, at two sizes."""

import os
import random
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BINARY, ROOT
from report import print_table
from traffic import udp_frame


def write_capture(path, packets):
    chance = random.Random(1)
    frame = udp_frame("192.0.2.1")
    with open(path, "wb") as out:
        out.write(struct.pack("<IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 65535, 1))
        for n in range(packets):
            source = chance.getrandbits(24 if n % 2 else 8) + (11 << 24)
            header = struct.pack("<IIII", 1_800_000_000 + n // 100_000, n % 100_000 * 10,
                                 len(frame), len(frame))
            out.write(header + frame[:26] + source.to_bytes(4, "big") + frame[30:])


def main():
    rows = []
    with tempfile.TemporaryDirectory(prefix="rw-") as directory:
        capture = Path(directory, "flood.pcap")
        for packets in (500_000, 5_000_000):
            write_capture(capture, packets)
            start = time.monotonic()
            replay = subprocess.Popen([BINARY, "replay", ROOT / "policy/dns.yaml", capture],
                                      stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(replay.pid, 0)
            assert status == 0
            rows.append([f"{packets:,}", f"{packets / (time.monotonic() - start):,.0f}",
                         f"{usage.ru_maxrss / 1024:.0f}"])
    print_table("Replay of a capture through the dns preset", ["Packets", "A second", "MiB"], rows)


if __name__ == "__main__":
    main()
