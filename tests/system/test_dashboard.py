"""The dashboard, in Chromium."""

import json
import re
import signal
import socket

import pytest
from selenium.webdriver.common.by import By

from browser import open_browser, resize
from floods.forging import CLOSED_PORT, Flood, datagram
from floods.sites import Site, preset
from harness import ROOT, Instance, wait_until
from traffic import udp_frame
from watching import PACKET_RULES, RULES, Watched
from wire import Resp

MARKUP = "<img src=x onerror=alert(1)><b>bold"
SECRET = "sk_live_0123456789abcdefghijklmnop"


@pytest.fixture(scope="module")
def chromium():
    with open_browser() as opened:
        yield opened


@pytest.fixture
def browser(chromium):
    chromium.get_log("browser")
    resize(chromium, 1280, 800)
    yield chromium
    chromium.get("about:blank")


def visit(browser, daemon):
    browser.get(f"http://127.0.0.1:{daemon.port}/")
    await_text(browser, "#facts", "Policy")


def text_of(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0]).innerText", selector)


def await_text(browser, selector, text):
    refresh(browser)
    wait_until(lambda: text in text_of(browser, selector), f"{text} in {selector}", 60)


def rows_of(browser, section):
    """Each row's text, on one line."""
    return [" ".join(text.split()) for text in browser.execute_script(
        "return [...document.querySelectorAll(`${arguments[0]} tr:has(td)`)]"
        ".map((row) => row.innerText)", section)]


def names_in(browser, section):
    return [row.split()[0] for row in rows_of(browser, section)]


def refresh(browser):
    """As coming back to the tab does, which spares a test the wait for the next round."""
    browser.execute_script("document.dispatchEvent(new Event('visibilitychange'))")


def await_equal(read, expected):
    try:
        wait_until(lambda: read() == expected, expected, 60)
    except AssertionError:
        assert read() == expected


def await_rows(browser, section, expected, read=rows_of):
    refresh(browser)
    await_equal(lambda: read(browser, section), expected)


def click(browser, selector):
    browser.execute_script("document.querySelector(arguments[0]).click()", selector)


def is_in_view(browser, selector):
    return browser.execute_script("""
        const wanted = document.querySelector(arguments[0]), box = wanted.getBoundingClientRect();
        return wanted.contains(document.elementFromPoint(box.x + box.width / 2, box.y + 5));""",
                                  selector)


def charted(browser, depth):
    """The highest point of each line that is shown."""
    return browser.execute_script("""
        const { datasets } = Chart.getChart(document.querySelector(`#${arguments[0]} canvas`)).data;
        return Object.fromEntries(datasets.filter((line) => !line.hidden)
          .map((line) => [line.label, Math.max(...line.data.map(({ y }) => y))]));""", depth)


def test_it_shows_clients_as_text_and_keeps_secrets(rateweir, browser):
    daemon = Watched(rateweir)
    browser.get(f"http://127.0.0.1:{daemon.port}/")
    await_text(browser, "#bans", "Nobody is banned")
    assert "Requests only" in text_of(browser, "#facts")

    daemon.ask(9, user=MARKUP)
    daemon.ask(5, user="\u202e" + "w" * 5000)
    daemon.ask(3, path="/keyed", api_key=SECRET)
    rateweir.command("ban", "203.0.113.0/24", "--for", "forever")
    await_text(browser, "#bans", "203.0.113.0/24")
    wait_until(lambda: charted(browser, "requests")["Refused"], "a line of refusals")
    for section in "#offenders", "#violations":
        assert f"user={MARKUP}" in text_of(browser, section)
        assert "user=\\u{202e}www" in text_of(browser, section)
        assert "api_key=sk_live_..." in text_of(browser, section)
    assert not browser.execute_script("return document.querySelector('main img, main b')")
    assert SECRET[:12] not in browser.page_source + daemon.get("/dashboard.json").body.decode()

    for width in 1280, 360:
        resize(browser, width, 800)
        wait_until(lambda: browser.execute_script("return document.documentElement.scrollWidth")
                   == width, "a page that fits")
    loaded = browser.execute_script("return performance.getEntriesByType('resource')")
    assert {entry["name"].split("/")[2] for entry in loaded} == {f"127.0.0.1:{daemon.port}"}
    assert browser.get_log("browser") == []

    rateweir.stop()
    await_text(browser, "#notices", "No answer from the daemon")
    rateweir.start()
    await_text(browser, "#state", "Healthy")


def test_a_browser_gets_in_with_the_token_as_its_password(rateweir, browser):
    (rateweir.directory / "token").write_text("sesame")
    browser.get(f"http://me:sesame@127.0.0.1:{Watched(rateweir, token_file='token').port}/")
    await_text(browser, "#rules", "plan")


def test_it_shows_packets(filtering, network, traffic):
    daemon = Watched(filtering, PACKET_RULES, network.server)
    traffic.send(udp_frame("192.0.2.1"), 50)
    with network.server.entered(), open_browser() as browser:
        browser.get(f"http://127.0.0.1:{daemon.port}/")
        await_text(browser, "#offenders", "192.0.2.1\npackets · dns · per_source\n\t40")
        await_text(browser, "#facts", "in0 · native")
        wait_until(lambda: charted(browser, "packets")["Dropped"], "a line of drops")

        filtering.reload(daemon.policy(PACKET_RULES + "    dry_run: true"))
        filtering.command("rule", "add", "name=quick", "source=192.0.2.2", "drop", "--for", "2day")
        traffic.send(udp_frame("192.0.2.2"), 30)
        await_text(browser, "#live", "live:quick · dry run\n\t30\tin 2 d")
        assert "192.0.2.2" in text_of(browser, "#live")
        filtering.reload(daemon.policy(PACKET_RULES))
        traffic.send(udp_frame("192.0.2.2"), 1)
        await_text(browser, "#live", "live:quick\n\t1\tin 2 d")
        await_text(browser, "#offenders", "192.0.2.2\npackets · live:quick\n\t1\n")
        assert browser.get_log("browser") == []


def test_an_attack_comes_with_the_rule_that_stops_it():
    with Site() as site, site.server.entered(), open_browser() as browser:
        daemon = site.start_rateweir(preset("game"))
        browser.get("http://127.0.0.1:7390/")
        await_text(browser, "#state", "Healthy")
        with Flood([datagram(CLOSED_PORT, bytes(100))], 5000, ttl=243).started(site, 60):
            await_text(browser, "#notices", f"on udp/{CLOSED_PORT}")
            await_text(browser, "#attacks", "ttl: 243")
            assert browser.title == "Under attack · Rateweir" and is_in_view(browser, "#attacks h3")
            browser.find_element(By.CSS_SELECTOR, ".copy").click()
            rule = browser.execute_script("return getSelection().toString()")
            daemon.command("rule", "add", rule)
            await_text(browser, "#live", "live:attack-1")
            wait_until(lambda: daemon.json("rule", "list")["rules"][0]["dropped"], "drops")
        await_text(browser, "#state", "Healthy")
        assert re.search(r"Attack 1 on udp/\d+\s+.*lasted .*, ended", text_of(browser, "#attacks"))
        assert browser.get_log("browser") == []


def test_old_attacks_are_listed_last_on_the_page(rateweir, browser):
    stored = json.loads((ROOT / "tests/stored/0.2.0/attacks.json").read_text())
    old = stored["attacks"][0] | {"running": False, "start": 1e9, "end": 1e9 + 1}
    stored["attacks"] = [old, old | {"id": 2, "targets": [MARKUP], "fingerprints": []}]
    (rateweir.state_dir / "attacks").mkdir(parents=True)
    (rateweir.state_dir / "attacks/reports.json").write_text(json.dumps(stored))
    visit(browser, Watched(rateweir))
    shown = text_of(browser, "#attacks")
    assert f"Attack 2 on {MARKUP}" in shown and "No fingerprint" in shown
    assert "Attack 1" not in shown
    attacks, rules = (browser.find_element(By.ID, name).rect["y"] for name in ("attacks", "rules"))
    assert attacks > rules
    click(browser, "#attacks .more")
    assert old["fingerprints"][0]["rule"] in text_of(browser, "#attacks")


def test_every_preset_serves_it_on_loopback():
    for path in ROOT.glob("policy/*.yaml"):
        assert "\n  admin: 127.0.0.1:7390 " in path.read_text(), path


def test_a_taken_port_stops_no_filter(filtering, network, traffic):
    policy = PACKET_RULES + "    listen: {admin: 7390}"
    with network.server.entered(), socket.create_server(("127.0.0.1", 7390)):
        filtering.start(policy)
        filtering.command("reload")
        assert traffic.passes("198.18.0.1", 3) == 0
        for said in filtering.log(), filtering.command("status").stdout:
            assert "cannot listen on 127.0.0.1:7390: Address already in use" in said
    filtering.command("reload")
    assert "not_listening" not in filtering.status()
    assert [each["address"] for each in filtering.status()["listeners"]] == ["127.0.0.1:7390"]
    with Instance(filtering.directory / "second", filtering.prefix) as second:
        assert second.start("listen: {admin: 7390}").status()["listeners"] == []


def test_rows_name_their_tier(rateweir, browser):
    daemon = Watched(rateweir)
    daemon.ask(7, user="alice")
    daemon.ask(4, user="bob")
    assert re.search(r"user=alice .* plan/premium\n", rateweir.command("top").stdout)
    visit(browser, daemon)
    await_rows(browser, "#offenders", ["user=alice requests · plan · tier premium 2",
                                       "user=bob requests · plan · tier free 1"])
    for tier in "premium", "free":
        assert f"plan · tier {tier}" in text_of(browser, "#violations")


def test_the_newest_ban_stays_on_top(rateweir, browser):
    daemon = Watched(rateweir)
    old = [f"203.0.113.{number}" for number in range(12)]
    for address in *old, "192.0.2.1":
        rateweir.command("ban", address)
    rateweir.command("unban", old[0])
    newest_first = ["192.0.2.1", *reversed(old[1:])]
    visit(browser, daemon)
    await_rows(browser, "#bans", newest_first[:10], names_in)
    click(browser, "#bans .more")
    assert names_in(browser, "#bans") == newest_first

    rateweir.stop()
    rateweir.start()
    rateweir.command("ban", old[1], "--for", "1s")
    await_rows(browser, "#bans", newest_first[:-1], names_in)


def test_bans_can_be_searched(rateweir, browser):
    daemon = Watched(rateweir)
    rateweir.command("ban", "203.0.113.0/24", "203.0.113.9", "2001:db8:7::/48")
    rateweir.command("ban", "192.0.2.1", "--owner", "fail2ban")
    rateweir.command("ban", *(f"198.51.100.{number}" for number in range(100)))
    visit(browser, daemon)
    box = browser.find_element(By.CSS_SELECTOR, "#bans input")
    for typed, found in [("203.0.113.77", ["203.0.113.0/24"]),
                         ("203.0.", ["203.0.113.9", "203.0.113.0/24"]),
                         ("2001:db8:7::5", ["2001:db8:7::/48"]), ("FAIL2", ["192.0.2.1"]),
                         ("2001:db8", ["2001:db8:7::/48"]), (MARKUP + "%&", [])]:
        box.clear()
        box.send_keys(typed)
        await_rows(browser, "#bans", found, names_in)
    await_text(browser, "#bans", f"matching {MARKUP}%&")
    assert "No ban matches" in text_of(browser, "#bans")


def test_a_search_among_many_bans_says_how_far_it_read(rateweir):
    daemon = Watched(rateweir)
    rateweir.command("ban", "203.0.113.9")
    rateweir.command("ban", *(f"198.19.{number >> 8}.{number & 255}" for number in range(21000)))
    wide, exact = (daemon.get(f"/dashboard.json?bans={text}").json
                   for text in ("203.0.0.0/16", "203.0.113.9"))
    assert (wide["latest_bans"], wide["bans_searched"]) == ([], 20000)
    assert len(exact["latest_bans"]) == 1 and "bans_searched" not in exact
    assert daemon.get("/dashboard.json?bans=%").status == 400


def test_searches_that_wait_together_get_their_own_answers(rateweir):
    daemon, addresses = Watched(rateweir), ["192.0.2.1", "192.0.2.2", "192.0.2.1"]
    rateweir.command("ban", *addresses[:2])
    with daemon.connect(daemon.port) as http:
        http.send("".join(f"GET /dashboard.json?bans={address} HTTP/1.1\r\nHost: localhost\r\n\r\n"
                          for address in addresses))
        for address in addresses:
            assert [ban["prefix"] for ban in http.response().json["latest_bans"]] == [address]


def test_a_selection_lasts_and_freezes_nothing(rateweir, browser):
    daemon = Watched(rateweir)
    rateweir.command("ban", "192.0.2.1", "192.0.2.2")
    visit(browser, daemon)
    browser.execute_script("getSelection().selectAllChildren("
                           "document.querySelector('#bans [data-key=\"192.0.2.1\"] .name'))")
    for address, order in ("192.0.2.3", "321"), ("192.0.2.1", "132"), ("192.0.2.2", "213"):
        rateweir.command("ban", address)
        await_rows(browser, "#bans", [f"192.0.2.{last}" for last in order], names_in)
        assert browser.execute_script("return getSelection().toString()") == "192.0.2.1"
    rateweir.command("unban", "192.0.2.1")
    await_rows(browser, "#bans", ["192.0.2.2", "192.0.2.3"], names_in)


def test_a_dry_run_is_not_added_to_real_refusals(rateweir, browser):
    rules = "deny: [198.18.0.1]\nrequests: [{name: plan, key: [user], limit: 1/h}]\n"
    daemon = Watched(rateweir, rules + "dry_run: true")
    daemon.ask(31, user="bob")
    daemon.ask(5, ip="198.18.0.1")
    rateweir.reload(daemon.policy(rules))
    daemon.ask(1, user="bob")
    daemon.ask(2, ip="198.18.0.1")
    [key] = (row for row in rateweir.json("top")["keys"] if row["name"] == "user=bob")
    assert (key["refused"], key["dry_run"]) == (1, False)
    assert "limiting requests by plan (limit): user=bob" in rateweir.log()

    visit(browser, daemon)
    await_rows(browser, "#offenders", [
        "ip=198.18.0.1 requests · (deny) 2", "user=bob requests · plan 1",
        "user=bob requests · plan · dry run 30", "ip=198.18.0.1 requests · (deny) · dry run 5"])
    assert [re.sub(r" \d.* ago", "", row) for row in rows_of(browser, "#violations")] == [
        "user=bob requests · plan", "user=bob requests · plan · dry run"]
    assert rows_of(browser, "#rules") == ["(deny) requests 0 2 and 5 in a dry run",
                                          "plan requests 1 1 and 30 in a dry run"]


@pytest.mark.parametrize("first, second, visible", [
    (("a" * 60, "b" * 60, "alice"), ("a" * 60, "b" * 60, "bob"), "user=bob"),
    (("a" * 60, "é" * 30, "u" * 50 + "1"), ("a" * 60, "é" * 30, "u" * 50 + "2"), "éé"),
    (("a", "b user=c", "d"), ("a", "b", "c user=d"), " #"),
    (("a", "b", b"\xfe"), ("a", "b", b"\xff"), " #"),
])
def test_different_keys_have_different_rows(rateweir, browser, first, second, visible):
    daemon = Watched(rateweir, "requests: [{name: plan, key: [shop, item, user], limit: 1/h}]")
    for shop, item, user in first, second:
        daemon.ask(2, shop=shop, item=item, user=user)
    visit(browser, daemon)
    assert len(set(rows_of(browser, "#offenders"))) == 2
    assert visible in text_of(browser, "#offenders")


def test_times_are_rounded_to_what_was_meant(rateweir, browser):
    daemon = Watched(rateweir)
    for number, duration in enumerate(["3day", "60h", "150min", "forever"]):
        rateweir.command("ban", f"192.0.2.{number}", "--for", duration)
    visit(browser, daemon)
    assert [row.split(" manual ")[1] for row in rows_of(browser, "#bans")] == [
        "never", "in 2 h 30 min", "in 2 d 12 h", "in 3 d"]
    assert browser.execute_script(
        "return import('./format.js').then(({ duration }) => arguments[0].map(duration))",
        [-1, 0.4, 59.6, 119, 3599.9, 86399]) == ["0 s", "0 s", "1 min", "1 min 59 s", "1 h", "1 d"]


def test_every_refusal_has_a_row_in_rules(rateweir, browser):
    daemon = Watched(rateweir)
    rateweir.command("ban", "203.0.113.9")
    daemon.ask(4, ip="203.0.113.9")
    daemon.ask(3, ip="198.18.0.1")
    throttled = Resp(daemon.resp)
    for _ in range(3):
        throttled.ask("CL.THROTTLE key 0 1 3600")
    visit(browser, daemon)
    assert rows_of(browser, "#rules")[:3] == [
        "(bans) requests 0 4", "(deny) requests 0 3", "CL.THROTTLE requests 1 2"]


def test_trials_and_refused_reloads_are_said(rateweir, browser):
    daemon = Watched(rateweir)
    visit(browser, daemon)
    rateweir.reload(daemon.policy(RULES.replace("3/h", "4/h")), "--revert-after", "1h")
    await_text(browser, "#state", "On trial")
    assert re.search("undone in (1 h|59 min.*) unless you run rateweir confirm",
                     text_of(browser, "#notices"))
    assert f"Policy {rateweir.status()['digest'][:12]}" in text_of(browser, "#facts")
    rateweir.command("confirm")
    await_text(browser, "#state", "Healthy")

    assert rateweir.reload("private_word: 1", check=False).returncode
    await_text(browser, "#notices", "The last reload was refused")
    assert "Healthy" not in text_of(browser, "header")
    assert b"private_word" not in daemon.get("/dashboard.json").body
    rateweir.reload(daemon.policy(RULES), "--revert-after", "1s")
    await_text(browser, "#notices", "The last trial was undone")


def test_a_refused_token_is_said_once(rateweir, browser):
    (rateweir.directory / "token").write_text("sesame")
    daemon = Watched(rateweir, token_file="token")
    browser.get(f"http://me:sesame@127.0.0.1:{daemon.port}/")
    await_text(browser, "#state", "Healthy")
    (rateweir.directory / "token").write_text("barley")
    rateweir.command("reload")
    await_text(browser, "#notices", "The token was refused")
    assert browser.execute_script("""
        let asked = 0;
        window.fetch = () => asked++;
        document.dispatchEvent(new Event('visibilitychange'));
        return new Promise((done) => setTimeout(() => done(asked), 2500));""") == 0
    challenge = daemon.get("/dashboard.json", **{"X-Requested-With": "fetch"})
    assert challenge.headers["www-authenticate"].startswith("Bearer")


def test_a_hung_daemon_is_said_in_view_before_the_request_times_out(rateweir, browser):
    resize(browser, 360, 640)
    visit(browser, Watched(rateweir))
    browser.execute_script("scrollTo(0, document.body.scrollHeight)")
    rateweir.process.send_signal(signal.SIGSTOP)
    await_text(browser, "#notices", "No answer from the daemon (it is stuck")
    assert browser.execute_script("return scrollY") > 300 and is_in_view(browser, "#notices li")
    assert "Healthy" not in text_of(browser, "header") + browser.title
    rateweir.process.send_signal(signal.SIGCONT)
    await_text(browser, "#state", "Healthy")


def test_of_200_rules_the_active_come_first(rateweir, browser):
    daemon = Watched(rateweir, "requests:\n" + "".join(
        f"  - {{name: r{n}, match: {{path: /{n}}}, limit: 5/h}}\n" for n in range(200)))
    for number, count in (120, 2), (150, 6), (199, 50):
        daemon.ask(count, path=f"/{number}")
    resize(browser, 360, 640)
    visit(browser, daemon)
    assert names_in(browser, "#rules")[:4] == ["r199", "r150", "r120", "r0"]
    assert browser.execute_script("return document.querySelector('#rules').offsetHeight") < 700
    daemon.ask(1, path="/150")
    refresh(browser)
    await_equal(lambda: names_in(browser, "#rules")[:2], ["r150", "r199"])
    click(browser, "#rules .more")
    assert len(rows_of(browser, "#rules")) == 200


def test_tickets_are_counted(rateweir, browser):
    daemon = Watched(rateweir, "requests: [{name: streams, in_flight: 5}]")
    with daemon.connect(daemon.http) as http:
        tickets = [http.check("user=bob").json["ticket"] for _ in range(3)]
        for ticket in tickets[0], tickets[0], tickets[1], "nonsense":
            http.ask("/v1/settle", method="POST", body=f'{{"ticket": "{ticket}"}}')
    visit(browser, daemon)
    assert " ".join(text_of(browser, "#requests .figures").split()).endswith(
        "Tickets in all 3 Settled 2 Twice or late 1 Not valid 1")
