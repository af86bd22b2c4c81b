"""contrib/haproxy, changed only in its ports and paths."""

import os
import re

from harness import ROOT

HAPROXY = os.environ.get("HAPROXY", "haproxy")


def haproxy_command(directory, port, daemon, application, uncommented=(), edits=None):
    """`uncommented` has a piece of each optional line to turn on; `edits`, texts to replace."""
    ours = {":10000": f":{port}", ":7382": f":{daemon}", ":8080": f":{application}",
            "/etc/haproxy/": f"{directory}/"}
    for source in (ROOT / "contrib/haproxy").iterdir():
        text = source.read_text()
        for piece in uncommented:
            text = re.sub(f"# (.*{re.escape(piece)})", r"\1", text)
        for old, new in {**(edits or {}), **ours}.items():
            text = text.replace(old, new)
        (directory / source.name).write_text(text)
    return [HAPROXY, "-db", "-f", directory / "haproxy.cfg"]
