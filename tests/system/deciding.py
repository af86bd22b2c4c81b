"""Asks for decisions, of a daemon or of a replay."""

import json
import textwrap
from urllib.parse import urlencode

from harness import free_port, wait_until
from wire import Http, policy_with

T0 = 1800000000  # 2027-01-15T08:00:00Z


class Limiter:
    """A daemon that keeps its HTTP listener through reloads and restarts."""

    def __init__(self, rateweir, rules):
        self.rateweir, self.port = rateweir, free_port()
        rateweir.start(policy_with("http", self.port, rules))

    def reload(self, rules, *arguments, **options):
        return self.rateweir.reload(policy_with("http", self.port, rules), *arguments, **options)

    def decisions(self, count, **attributes):
        http = Http(self.port)
        try:
            return [http.check(urlencode(attributes)).json for _ in range(count)]
        finally:
            http.close()

    def ask(self, **attributes):
        return self.decisions(1, **attributes)[0]

    def allowed(self, count, **attributes):
        return sum(decision["allowed"] for decision in self.decisions(count, **attributes))


def trace(requests):
    return "".join(json.dumps({"time": T0, **request}) + "\n" for request in requests)


def replay(rateweir, policy, text, *options, check=True):
    """`policy` is its text, or a path."""
    path = rateweir.write(textwrap.dedent(policy)) if isinstance(policy, str) else policy
    return rateweir.command("replay", path, "-", *options, input=text, check=check)


def replay_each(rateweir, policy, text):
    done = replay(rateweir, policy, text, "--each", "--json")
    assert "unreadable" not in done.stderr, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def replay_report(rateweir, policy, text):
    return json.loads(replay(rateweir, policy, text, "--json").stdout)


def pattern(decisions):
    return "".join("+" if decision["allowed"] else "-" for decision in decisions)


def await_remaining(rateweir, path, name, remaining):
    """Of the limit `name`, for a client on loopback."""
    def find():
        limits = rateweir.json("explain", f"path={path}", "ip=127.0.0.1", "cost=0")["requests"]
        return next(limit["remaining"] for limit in limits if limit["name"] == name)

    wait_until(lambda: find() == remaining, f"{name} to have {remaining} left")
