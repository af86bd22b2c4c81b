"""Buckets in use in the pins of layout 1, as 0.1.0 wrote them after `use` below."""

import json
import time
from pathlib import Path

import snapshots

RECORDED = Path(__file__).with_name("layout1_in_use.json")
LIGHT, HEAVY, NARROW = "192.0.2.1", "192.0.2.2", "2001:db8:1::7"
# So short a block never starts, and asks for the precise clock, since ticks differ between kernels.
POLICY = """
    interfaces: [in0]
    memory: {sources: 300}
    packets:
      - name: dns
        match: {port: 53}
        per_source: [10/day, 5000B/day]
        per_network: 25/day
        total: [40/day, 1MB/day]
        prefixes: {source: {ipv6: 128}}
        block: 1ms
"""


def use(traffic):
    return [traffic.passes(LIGHT, 4), traffic.passes(HEAVY, 3, size=958), traffic.passes(NARROW, 7)]


def moved_to_now(recorded):
    """A bucket's word is a time since boot, above five flags."""
    shift = time.monotonic_ns() - recorded["written_at"] << 5
    for name, is_word in ("table", lambda at: at % 16), ("state", lambda at: 128 <= at < 33344):
        shape = recorded["maps"][name]
        value = bytearray(shape["bytes_value"])
        for offset, run in shape["elements"]["00000000"].items():
            value[int(offset):int(offset) + len(run) // 2] = bytes.fromhex(run)
        words = memoryview(value).cast("Q")
        for i, word in enumerate(words):
            words[i] += shift if word and is_word(i * 8) else 0
        shape["elements"]["00000000"] = {0: value.hex()}
    return json.dumps(recorded["maps"])


def test_every_level_and_unit_keeps_what_was_used(filtering, traffic):
    snapshots.restore_maps(moved_to_now(json.loads(RECORDED.read_text())), filtering.pin_dir)
    filtering.start(POLICY)
    rule, = filtering.json("explain", f"ip={HEAVY}")["packets"]["rules"]
    left = [level["remaining"] for level in rule["levels"]]
    assert (left[0], left[1] // 10, *left[2:4]) == (7, 200, 25 - 7, 40 - 14)
    assert [traffic.passes(LIGHT, 9), traffic.passes(HEAVY, 9, size=958),
            traffic.passes(NARROW, 9)] == [6, 2, 3]
    pins = {pin.name for pin in filtering.pin_dir.iterdir()}
    assert not {"state", "table", "counters", "samples"} & pins

    filtering.stop()
    assert filtering.start().status()["packets"][0]["passed"] == 14 + 11
