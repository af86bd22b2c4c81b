"""Stored state as text and back, knowing SQLite, Redis and BPF maps but none of our formats."""

import contextlib
import ctypes
import json
import os
import re
import sqlite3
import subprocess

libbpf = ctypes.CDLL("libbpf.so.1")
MAP_TYPES = {"hash": 1, "array": 2, "percpu_array": 6, "lpm_trie": 11, "ringbuf": 27}
REDIS_READERS = {b"string": ("SET", lambda ask, key: [ask("GET", key)]),
                 b"hash": ("HSET", lambda ask, key: ask("HGETALL", key)),
                 b"list": ("RPUSH", lambda ask, key: ask("LRANGE", key, 0, -1)),
                 b"zset": ("ZADD", lambda ask, key: ask("ZRANGE", key, 0, -1, "WITHSCORES")[::-1])}


def dump_database(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        pragmas = [f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
                   for name in ("journal_mode", "application_id", "user_version")]
        return "\n".join([*pragmas, *database.iterdump(), ""])


def restore_database(text, path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(text)


def dump_redis(server):
    """A command a line, as a JSON array in which each character is a byte."""
    commands = []
    for key in sorted(server("KEYS", "*")):
        writer, read = REDIS_READERS[server("TYPE", key)]
        commands.append([writer.encode(), key, *read(server, key)])
        if (expiry := server("EXPIRETIME", key)) > 0:
            commands.append([b"EXPIREAT", key, b"%d" % expiry])
    return "".join(json.dumps([word.decode("latin-1") for word in command]) + "\n"
                   for command in commands)


def restore_redis(text, server):
    for line in text.splitlines():
        name, *words = json.loads(line)
        server(name, *(word.encode("latin-1") for word in words))


def bpftool(*words):
    return json.loads(subprocess.check_output(["bpftool", "-j", "map", *words], timeout=60))


def raw(numbers):
    return bytes(int(number, 16) for number in numbers)


def runs_in(element):
    """The bytes that are not zero, by offset. A value for each processor is added up into one."""
    values = [raw(each["value"]) for each in element.get("values", [element])]
    total = sum(int.from_bytes(value, "little") for value in values)
    return {run.start(): run[0].hex() for run in re.finditer(
        rb"[^\0](\0{0,7}[^\0])*", total.to_bytes(len(values[0]), "little"))}


def dump_map(path):
    shown = bpftool("show", "pinned", path)
    elements = bpftool("dump", "pinned", path) if shown["bytes_key"] else []
    shape = {name: shown[name]
             for name in ("type", "bytes_key", "bytes_value", "max_entries", "flags")}
    return shape | {"elements": {raw(element["key"]).hex(): runs
                                 for element in elements if (runs := runs_in(element))}}


def dump_maps(directory, names):
    return json.dumps({name: dump_map(directory / name) for name in names}, indent=1) + "\n"


def restore_map(shape, path):
    options = (ctypes.c_uint32 * 8)(32, 0, 0, 0, 0, 0, 0, shape["flags"])  # bpf_map_create_opts
    fd = libbpf.bpf_map_create(MAP_TYPES[shape["type"]], path.name.encode(), shape["bytes_key"],
                               shape["bytes_value"], shape["max_entries"], options)
    assert fd >= 0, f"cannot make the map {path.name}: {os.strerror(-fd)}"
    for key, runs in shape["elements"].items():
        value = bytearray(shape["bytes_value"] * libbpf.libbpf_num_possible_cpus())
        for offset, run in runs.items():
            value[int(offset):int(offset) + len(run) // 2] = bytes.fromhex(run)
        assert libbpf.bpf_map_update_elem(fd, bytes.fromhex(key), bytes(value),
                                          ctypes.c_uint64(0)) == 0
    assert libbpf.bpf_obj_pin(fd, bytes(path)) == 0
    os.close(fd)


def restore_maps(text, directory):
    directory.mkdir()
    for name, shape in json.loads(text).items():
        restore_map(shape, directory / name)
