"""The manifests in contrib/containers."""

import yaml

from harness import ROOT

DIRECTORY = ROOT / "contrib/containers"
NAMES = "sidecar", "daemonset"


class Manifest:
    def __init__(self, name):
        self.path = DIRECTORY / f"{name}.yaml"
        settings, workload = yaml.safe_load_all(self.path.read_text())
        self.policy, self.pod = settings["data"]["policy.yaml"], workload["spec"]["template"]
        spec = self.pod["spec"]
        self.container = next(each for each in spec.get("initContainers", []) + spec["containers"]
                              if each["name"] == "rateweir")

    def probes(self):
        """Each as a port and a path."""
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        return [(ports[probe["httpGet"]["port"]], probe["httpGet"]["path"])
                for name, probe in self.container.items() if name.endswith("Probe")]
