"""Runs fuzz targets: `fuzzing.py SECONDS TARGET...`.

What a target learns stays in the build directory for the next run, as does an input that fails.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz.inputs import INPUTS
from harness import BUILD

PROGRAMS = BUILD / "sanitized/tests/fuzz"


def run(target, *arguments, **variables):
    """Starts the target from its seeds. Returns whether it passed, and what it printed."""
    seeds, words = INPUTS[target]
    with tempfile.TemporaryDirectory(prefix="rw-") as name:
        directory = Path(name)
        for number, seed in enumerate(seeds):
            (directory / f"{number:03}").write_bytes(seed.encode() if type(seed) is str else seed)
        (directory / "words").write_text("".join(
            '"' + "".join(f"\\x{byte:02x}" for byte in word.encode("latin-1")) + '"\n'
            for word in words))
        done = subprocess.run(
            [PROGRAMS / f"{target}_fuzz", f"-dict={directory}/words", "-max_len=8192",
             "-seed_inputs=" + ",".join(map(str, sorted(directory.glob("[0-9]*")))),
             "-close_fd_mask=3", f"-artifact_prefix={PROGRAMS}/{target}-", *arguments],
            env=dict(os.environ, TMPDIR=name, UBSAN_OPTIONS="print_stacktrace=1", **variables),
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    return done.returncode == 0, done.stdout


def run_fixed(target, runs):
    """The same inputs on every run, however busy the machine and whatever the product's code."""
    return run(target, "-seed=1", f"-runs={runs}", "-use_cmp=0", "-use_memmem=0", "-entropic=0",
               "-reduce_inputs=0", "-detect_leaks=0",  # leaks are still reported, at the end
               FUZZ_ONLY_SEEDS=str(len(INPUTS[target][0])))


def main(seconds, *targets):
    failed = []
    for target in targets:
        corpus = PROGRAMS / f"{target}-corpus"
        corpus.mkdir(exist_ok=True)
        print(f"  FUZZ    {target}", flush=True)
        passed, output = run(target, f"-max_total_time={seconds}", "-timeout=60", corpus)
        for line in output.splitlines():
            is_progress = line.startswith(("#", '"', "INFO:", "\tNEW_FUNC"))
            if "\tDONE" in line or line.startswith("Done") or not (passed or is_progress):
                print(line, flush=True)
        if not passed:
            failed.append(target)
    if failed:
        sys.exit(f"failed: {' '.join(failed)}. To see it again: {PROGRAMS}/TARGET_fuzz INPUT")


if __name__ == "__main__":
    main(*sys.argv[1:])
