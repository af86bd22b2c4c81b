"""What `make install` lays down, and what the daemon does for the sake of the service."""

import re
import socket
import subprocess

import pytest

from harness import BINARY, BUILD, ROOT
from network import Network


def output(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def make(*arguments):
    return output("make", "-s", "-C", ROOT, f"BUILD={BUILD.relative_to(ROOT)}", *arguments,
                  env={"PATH": "/usr/local/bin:/usr/bin:/bin"})


def variable(name):
    return make("--eval", f"show:;@echo $({name})", "show").split()


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def files(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prefix")
    make("install", f"PREFIX={directory}")
    return directory


def test_destdir_gets_everything_and_uninstall_takes_it_away(tmp_path):
    make("install", "PREFIX=/usr", f"DESTDIR={tmp_path}")
    assert files(tmp_path / "usr") >= {
        "bin/rateweir", "lib/sysusers.d/rateweir.conf", "lib/systemd/system/rateweir.service",
        "lib/systemd/system/run-rateweir-bpf.mount", "share/bash-completion/completions/rateweir",
        "share/man/man5/rateweir-policy.5", "share/man/man8/rateweir.8",
        "share/rateweir/contrib/nginx/server.conf", "share/rateweir/policy/saas.yaml",
        "share/doc/rateweir/docs/requests.md", "lib/nginx/modules/ngx_http_rateweir_module.so"}
    unit = (tmp_path / "usr/lib/systemd/system/rateweir.service").read_text()
    assert "ExecStart=/usr/bin/rateweir run" in unit and "=/etc/rateweir/policy.yaml" in unit
    assert str(tmp_path) not in unit

    (tmp_path / "etc/rateweir/policy.yaml").write_text("allow: []\n")
    make("uninstall", "PREFIX=/usr", f"DESTDIR={tmp_path}")
    assert files(tmp_path) == {"etc/rateweir/policy.yaml"}


def test_systemd_accepts_the_units(prefix):
    units = sorted((prefix / "lib/systemd/system").iterdir())
    assert len(units) == 3
    assert output("systemd-analyze", "verify", *units,
                  env={"PATH": "/usr/bin:/bin", "MANPATH": f"{prefix}/share/man"}) == ""


def test_the_service_is_sandboxed(prefix):
    output("systemd-analyze", "security", "--offline=true", "--threshold=25",
           prefix / "lib/systemd/system/rateweir.service")


@pytest.mark.parametrize("page, sources, phrase", [
    ("man8/rateweir.8", "COMMAND_PAGES", "rateweir ban 2001:db8:bad::/48 --for forever"),
    ("man5/rateweir-policy.5", "POLICY_PAGES", "key Default: [ip] Range: 0 to 8 attributes"),
])
def test_man_pages_lose_no_word_and_show_no_markup(prefix, page, sources, phrase):
    done = subprocess.run(["man", "--warnings", "-l", prefix / "share/man" / page], text=True,
                          capture_output=True, env={"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"})
    assert done.stderr == ""
    assert phrase in " ".join(done.stdout.split())
    assert not re.search(r"\]\(|\|---|```|\\_", done.stdout)

    markdown = "".join((ROOT / name).read_text() for name in variable(sources))
    unshown = r"^!\[.*|\]\([^)]*\)|```\w*|^\|.*\n\|[-:| ]*$"
    assert words(re.sub(unshown, " ", markdown, flags=re.M)) - words(done.stdout) == set()


def test_the_package_has_the_makefiles_version_and_build_packages():
    version, = variable("VERSION")
    packages = variable("BUILD_PACKAGES") + variable("MANUAL_PACKAGES") + ["nginx-dev"]
    assert (ROOT / "debian/changelog").read_text().startswith(f"rateweir ({version}) ")
    control = (ROOT / "debian/control").read_text()
    listed = re.findall(r"^ (\S*),$", control.replace(" | ", "|"), re.M)
    assert set(listed) == set(packages) - {"gcc", "libc6-dev"}, "see debian/control"


def completions(line, directory=None):
    script = f"""
        source /usr/share/bash-completion/bash_completion; source {ROOT}/contrib/bash/rateweir
        compopt() {{ :; }}
        COMP_LINE="rateweir $1" COMP_WORDS=(rateweir $1); COMP_POINT=${{#COMP_LINE}}
        [[ $COMP_LINE == *" " ]] && COMP_WORDS+=("")
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _rateweir {BINARY}; echo "${{COMPREPLY[@]}}"
    """
    return set(output("bash", "-c", script, "bash", line, cwd=directory).split())


def test_completion_offers_every_command_and_option_of_the_help():
    commands = re.findall(r"^  ([a-z]+) ", output(BINARY, "--help"), re.M)
    assert completions("") == set(commands) >= {"run", "status"}
    for command in commands:
        options = re.findall(r"^  (--[a-z-]+)", output(BINARY, command, "--help"), re.M)
        assert completions(f"{command} --") == set(options) >= {"--json"}


@pytest.mark.parametrize("line, expected", [
    ("ba", "ban bans"),
    ("--socket x --json ba", "ban bans"),
    ("tier ", "set unset list"),
    ("tier set ", ""),
    ("rule ", "add list remove"),
    ("capture -w ", "a.yaml b.pcap folder"),
    ("init ", " ".join(path.stem for path in ROOT.glob("policy/*.yaml"))),
    ("reload ", "a.yaml folder"),
    ("reload --revert-after ", ""),
    ("reload --revert-after 1min ", "a.yaml folder"),
    ("replay --each a.yaml ", "a.yaml b.pcap folder"),
    ("status --state-dir ", "folder"),
    ("status ", ""),
    ("ban ", ""),
    ("nonsense ", ""),
])
def test_completion_of_arguments(tmp_path, line, expected):
    (tmp_path / "a.yaml").touch()
    (tmp_path / "b.pcap").touch()
    (tmp_path / "folder").mkdir()
    assert completions(line, tmp_path) == set(expected.split())


@pytest.fixture
def manager(rateweir):
    """Plays systemd's part."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        rateweir.env["NOTIFY_SOCKET"] = str(rateweir.directory / "notify")
        listener.bind(rateweir.env["NOTIFY_SOCKET"])
        listener.settimeout(20)
        yield listener


def test_the_manager_hears_of_start_refusal_reload_and_stop(rateweir, manager):
    def heard():
        return manager.recv(4096).decode().split("\n")

    rateweir.start("allow: []")
    assert heard() == ["READY=1", f"STATUS=Running {rateweir.policy}"]
    rateweir.command("reload", rateweir.directory / "none\nMAINPID=1", check=False)
    _, status = heard()
    assert "refused: cannot read" in status and r"none\x0aMAINPID=1" in status
    rateweir.reload("allow: [192.0.2.1]")
    assert heard() == ["READY=1", f"STATUS=Running {rateweir.policy}"]
    assert rateweir.stop() == 0
    assert heard()[0] == "STOPPING=1"


def test_a_daemon_that_cannot_start_is_never_ready(rateweir, manager):
    rateweir.refusal("alow: []")
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.recv(4096)


def test_status_says_that_the_filter_has_outlived_its_daemon(rateweir):
    with Network() as network:
        rateweir.prefix = network.server.prefix
        rateweir.env["RATEWEIR_PIN_DIR"] = network.pin_dir
        rateweir.start("interfaces: [in0]").stop()
        done = rateweir.command("status", check=False)
        assert done.returncode == 1 and "filter is still on in0 " in done.stderr
        rateweir.command("detach")
        assert rateweir.command("status", check=False).stderr.startswith("rateweir: no daemon")


def test_reload_explains_a_file_that_the_sandbox_hides(rateweir, tmp_path):
    hidden = tmp_path / "hidden.yaml"
    hidden.write_text("allow: []")
    rateweir.prefix = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0"; exec "$@"',
                       tmp_path]
    rateweir.start("allow: []")
    assert "/etc/rateweir" in rateweir.command("reload", hidden, check=False).stderr
    hidden.unlink()
    assert "/etc/rateweir" not in rateweir.command("reload", hidden, check=False).stderr
