"""A daemon as a billing system sees it. Every reply is held to the OpenAPI file."""

import contextlib
import glob
import json
import re
import textwrap
from datetime import datetime, timezone
from urllib.parse import urlencode

import jsonschema
import yaml

from harness import ROOT, free_port
from wire import Http

SPECIFICATION = yaml.safe_load((ROOT / "contrib/openapi/rateweir.yaml").read_text())
RESOLVER = jsonschema.RefResolver.from_schema(SPECIFICATION)
TOKEN = "api-token-4f9a1c"
KEY, OTHER_KEY = "k_live_7d1e0b55aa", "k_live_90c2f4e1bb"
PLANS = """
customers: {by: [api_key, user], account: org}
requests:
  - {name: quota, key: [org], limit: {free: 10/month, pro: 100/month, enterprise: unlimited}}
"""


def check_reply(method, target, response):
    path = next(path for path in sorted(SPECIFICATION["paths"], key=len, reverse=True)
                if re.fullmatch(re.sub(r"\{\w+\}", ".+", path), target.split("?")[0]))
    described = SPECIFICATION["paths"][path][method.lower()]["responses"][str(response.status)]
    if "$ref" in described:
        described = RESOLVER.resolve(described["$ref"])[1]
    schema = described["content"]["application/json"]["schema"]
    jsonschema.Draft202012Validator(schema, resolver=RESOLVER).validate(response.json)


class Billed:
    """Keeps its listeners through reloads and restarts."""

    def __init__(self, rateweir, rules=PLANS, store=None, **listen):
        self.rateweir, self.http_port, self.api_port = rateweir, free_port(), free_port()
        (rateweir.directory / "api.token").write_text(TOKEN + "\n")
        listen.update(http=self.http_port, api=self.api_port, api_token_file="api.token")
        self.head = f"listen: {json.dumps(listen)}\n"
        if store:
            self.head += f"store: {json.dumps({'redis': store.url, 'timeout': '20s'})}\n"
        rateweir.start(self.head + textwrap.dedent(rules))

    def reload(self, rules, *arguments, **options):
        return self.rateweir.reload(self.head + textwrap.dedent(rules), *arguments, **options)

    def restart(self, *signal):
        self.rateweir.stop(*signal)
        self.rateweir.start()

    def call(self, method, target, body=None, **headers):
        if isinstance(body, dict):
            body = json.dumps(body)
        headers = {"Authorization": f"Bearer {TOKEN}",
                   **{name.replace("_", "-"): value for name, value in headers.items()}}
        with contextlib.closing(Http(self.api_port)) as http:
            response = http.ask(target, headers, method, body)
        check_reply(method, target, response)
        return response

    def ok(self, *arguments, **headers):
        response = self.call(*arguments, **headers)
        assert response.status == 200, response.body
        return response.json

    def put(self, name, **fields):
        return self.ok("PUT", f"/v1/customers/{name}", fields)

    def sign_up(self, org, tier, key=None, **fields):
        self.put(org, tier=tier, **fields)
        if key:
            self.put(f"api_key={key}", attributes={"org": org})

    def credit(self, name, amount, key, **fields):
        return self.call("POST", f"/v1/customers/{name}/credits", {"amount": amount, **fields},
                         Idempotency_Key=key)

    def usage(self, **query):
        return self.ok("GET", f"/v1/usage?{urlencode(query)}")

    def rows(self, **query):
        """Of all pages."""
        rows = []
        while True:
            page = self.usage(**query)
            rows += page["usage"]
            if not page["next_cursor"]:
                return rows
            query["cursor"] = page["next_cursor"]

    def used(self, **query):
        """By the key's values and the limit."""
        return {(*row["key"].values(), row["limit"]): row["used"] for row in self.rows(**query)}

    def decisions(self, requests):
        with contextlib.closing(Http(self.http_port)) as http:
            return [http.check(urlencode(attributes)).json for attributes in requests]

    def ask(self, **attributes):
        return self.decisions([attributes])[0]

    def allowed(self, count, **attributes):
        return sum(decision["allowed"] for decision in self.decisions([attributes] * count))

    def quota(self, **attributes):
        return self.ask(cost=0, **attributes).get("limit")

    def tier(self, **attributes):
        pairs = (f"{name}={value}" for name, value in attributes.items())
        return self.rateweir.json("explain", *pairs)["attributes"]["tier"]


class Calendar:
    """The wall clock of a daemon that has yet to start. It runs on from each time that is set."""

    def __init__(self, rateweir, time):
        self.path = rateweir.directory / "offset"
        self.set(time)
        rateweir.prefix = [
            "env", "LD_PRELOAD=" + glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0],
            f"FAKETIME_TIMESTAMP_FILE={self.path}", "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1"]

    def set(self, time):
        ahead = datetime.fromisoformat(time + "+00:00") - datetime.now(timezone.utc)
        self.path.with_name("next").write_text(f"{round(ahead.total_seconds()):+}")
        self.path.with_name("next").replace(self.path)
