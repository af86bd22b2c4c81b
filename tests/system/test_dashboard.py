"""The dashboard, in Chromium."""

import pytest

from browser import open_browser, resize
from harness import wait_until
from traffic import udp_frame
from watching import PACKET_RULES, Watched

MARKUP = "<img src=x onerror=alert(1)><b>bold"
SECRET = "sk_live_0123456789abcdefghijklmnop"


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


def text_of(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0]).innerText", selector)


def await_text(browser, selector, text):
    wait_until(lambda: text in text_of(browser, selector), f"{text} in {selector}", 60)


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
    assert "Requests only" in text_of(browser, "#state")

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
    await_text(browser, "#state", "No answer from the daemon")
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
        await_text(browser, "#state", "in0 · native")
        wait_until(lambda: charted(browser, "packets")["Dropped"], "a line of drops")
        assert browser.get_log("browser") == []
