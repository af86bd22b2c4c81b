"""The Kubernetes manifests: their policies under the daemon, and the rest under an API server."""

import json
import subprocess

import pytest

from certificates import Authority
from harness import free_port, running, wait_until
from manifests import NAMES, Manifest
from peers import await_port, conda_tool
from wire import Http


@pytest.mark.parametrize("name", NAMES)
def test_the_policy_runs_with_the_pods_capabilities_and_its_probes_pass(network, filtering, name):
    manifest = Manifest(name)
    added = manifest.container["securityContext"]["capabilities"].get("add", [])
    filtering.prefix += ["setpriv", "--no-new-privs", "--inh-caps=-all",
                         "--bounding-set=-all" + "".join(f",+{each.lower()}" for each in added)]
    filtering.start(manifest.policy.replace("eth0", "in0"))
    assert len(manifest.probes()) == 3
    for port, path in manifest.probes():
        with network.server.entered():
            probe = Http(port)
        wait_until(lambda: probe.ask(path).status == 200, path)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kubernetes")
    authority, (clients, peers, port) = Authority(directory), (free_port() for _ in range(3))
    server = authority.issue("server", ("rsa:2048",))
    (directory / "tokens").write_text("secret,admin,admin,system:masters\n")
    etcd, among = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}"

    def run(*arguments, **options):
        return subprocess.run(
            [conda_tool("kubectl"), f"--server=https://127.0.0.1:{port}", "--token=secret",
             f"--certificate-authority={authority.cert}", *arguments],
            env={"HOME": str(directory)}, text=True, capture_output=True, timeout=120, **options)

    with running([conda_tool("etcd"), f"--data-dir={directory}/etcd", "--unsafe-no-fsync",
                  f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}",
                  f"--listen-peer-urls={among}", f"--initial-advertise-peer-urls={among}",
                  f"--initial-cluster=default={among}"], env={}):
        await_port(clients)
        with running([
                conda_tool("kube-apiserver"), f"--etcd-servers={etcd}", f"--secure-port={port}",
                "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
                f"--tls-cert-file={server['cert_file']}",
                f"--tls-private-key-file={server['key_file']}",
                f"--token-auth-file={directory}/tokens", "--service-account-issuer=test",
                f"--service-account-key-file={server['key_file']}",
                f"--service-account-signing-key-file={server['key_file']}"], env={}) as process:
            await_port(port)
            wait_until(lambda: process.poll() or run("get", "--raw=/readyz").returncode == 0,
                       "the API server", 120)
            yield run
            process.kill()


@pytest.mark.conda
@pytest.mark.parametrize("name, level", [("sidecar", "restricted"), ("daemonset", "privileged")])
def test_the_api_server_takes_the_manifest_and_its_pod(kubectl, name, level):
    manifest, here = Manifest(name), f"--namespace={name}"
    pod = {"apiVersion": "v1", "kind": "Pod", **manifest.pod, "metadata": {"name": "pod"}}
    apply = ["apply", here, "--validate=strict", "--warnings-as-errors", "-f-"]
    for arguments, given in [
            (["create", "namespace", name], None),
            (["label", "namespace", name, f"pod-security.kubernetes.io/enforce={level}"], None),
            (["create", here, "serviceaccount", "default"], None),
            (apply, manifest.path.read_text()), (apply, json.dumps(pod))]:
        done = kubectl(*arguments, input=given)
        assert done.returncode == 0, done.stderr
    misspelt = manifest.path.read_text().replace("livenessProbe", "livenesProbe")
    assert "unknown field" in kubectl(*apply, input=misspelt).stderr
