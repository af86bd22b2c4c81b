"""Plans that belong to accounts, and what is refused because it cannot be meant."""

import hashlib

import pytest

from billing import KEY, OTHER_KEY, Billed

ROWS = f"api_key,org,tier\n{KEY},acme,free\n{OTHER_KEY},acme,free\nk_globex_000001,globex,pro\n"


def plans(customers, more=""):
    return (f"customers: {{file: customers.csv, {customers}}}\n"
            "requests: [{name: quota, key: [org], "
            f"limit: {{free: 3/month, pro: 6/month, enterprise: 9/month}}{more}}}]")


ACCOUNTS, KEYS_ONLY = plans("by: api_key, account: org"), plans("by: api_key")


def start(rateweir, rules, rows=ROWS):
    (rateweir.directory / "customers.csv").write_text(rows)
    return Billed(rateweir, rules)


def refusal(rateweir, *arguments):
    done = rateweir.command(*arguments, check=False)
    assert done.returncode == 1, done.stdout
    return done.stderr


def test_an_override_is_the_accounts(rateweir):
    site = start(rateweir, plans("by: api_key, account: org", ", overrides: {acme: 5/month}"))
    assert site.allowed(3, api_key=KEY) + site.allowed(9, api_key=OTHER_KEY) == 5
    assert site.quota(api_key="k_globex_000001") == 6


def test_tier_set_upgrades_every_key_and_makes_none(rateweir):
    site = start(rateweir, ACCOUNTS)
    rateweir.command("tier", "set", "acme", "enterprise")
    assert site.quota(api_key=KEY) == site.quota(api_key=OTHER_KEY) == 9
    assert site.tier(api_key="acme") == "anonymous"


@pytest.mark.parametrize("rules, upgraded", [(ACCOUNTS, "acme"), (KEYS_ONLY, KEY)])
def test_a_key_that_leaves_the_file_loses_its_tier(rateweir, rules, upgraded):
    site = start(rateweir, rules)
    rateweir.command("tier", "set", upgraded, "enterprise")
    assert site.tier(api_key=KEY) == "enterprise"
    (rateweir.directory / "customers.csv").write_text(ROWS.replace(f"{KEY},acme,free\n", ""))
    site.reload(rules)
    assert site.tier(api_key=KEY) == site.tier(api_key=KEY, org="acme") == "anonymous"


@pytest.mark.parametrize("rules, name, words", [
    (ACCOUNTS, KEY, "plans belong to accounts"),
    (ACCOUNTS, "k_live_unheard_of_1", "`rateweir customer set` adds"),
    (KEYS_ONLY, "acme", 'add "account: org"'),
    (KEYS_ONLY, "k_live_unheard_of_1", "would share one allowance"),
])
def test_tier_set_refuses_what_cannot_be_meant(rateweir, rules, name, words):
    start(rateweir, rules)
    said = refusal(rateweir, "tier", "set", name, "pro")
    assert words in said and (name == "acme" or name not in said)
    assert rateweir.json("tier", "list")["tiers"] == []


def test_keys_that_are_added_with_their_org_have_its_quota(rateweir):
    site = start(rateweir, KEYS_ONLY)
    for org in ("initech", "hooli"):
        rateweir.command("customer", "set", f"k_{org}_0000001", "tier=pro", f"org={org}")
        assert site.allowed(9, api_key=f"k_{org}_0000001") == 6


@pytest.mark.parametrize("rules, rows, words", [
    (plans("by: api_key", ", overrides: {acme: 5/month}"), ROWS, 'add "account: org"'),
    (plans("by: api_key, tiers: {acme: pro}"), ROWS, 'add "account: org"'),
    (plans("by: api_key, account: org", f", overrides: {{{KEY}: 5/month}}"), ROWS, "name its org"),
    (plans(f"by: api_key, account: org, tiers: {{{KEY}: pro}}"), ROWS, "name its org"),
    (plans("by: [api_key, user]"), ROWS, "say whose plan they share"),
    (plans("by: [user, user], account: org"), ROWS, "user is given twice"),
    (plans("by: user, account: api_key"), ROWS, "api_key is secret"),
    (plans("by: user, account: ip"), ROWS, "ip cannot name an account"),
    (ACCOUNTS, ROWS + "k_3,acme,pro\n", "customers.csv:5: this org has the tier free on line 2"),
    (ACCOUNTS, ROWS + "k_3,,pro\n", "customers.csv:5: the org is empty"),
    (ACCOUNTS, ROWS + f"{KEY},globex,pro\n", "this api_key is also on line 2"),
    (ACCOUNTS, "api_key,tier\nk_1,pro\n", 'no column "org"'),
])
def test_a_policy_that_cannot_be_meant(rateweir, rules, rows, words):
    (rateweir.directory / "customers.csv").write_text(rows)
    said = refusal(rateweir, "check", rateweir.write(rules))
    assert words in said and KEY not in said


def test_keys_and_users_share_a_plan_and_no_names(rateweir):
    digest = hashlib.sha256(OTHER_KEY.encode()).hexdigest()
    site = start(rateweir, plans("by: [api_key, user], account: org, tiers: {hooli: enterprise}"),
                 f"\ufefforg;user;api_key;tier\r\nacme;ann;{KEY};\r\nacme;bob;;\r\nacme;;;pro\r\n"
                 f"org;user;api_key;tier\r\nacme;ann;sha256:{digest};\r\n")
    for member in ({"api_key": KEY}, {"api_key": OTHER_KEY}, {"user": "ann"}, {"user": "bob"},
                   {"api_key": "invented", "user": "bob"}, {"api_key": KEY, "org": "hooli"}):
        assert site.ask(**member)["limit"] == 6, member
    assert not site.ask(user="ann")["allowed"]
    assert site.tier(api_key="ann") == site.tier(user=KEY) == site.tier(user="acme") == "anonymous"
    assert site.tier(user="gavin", org="hooli") == "enterprise"
    assert rateweir.status()["customers"]["members"] == 4


def test_those_without_an_account_share_no_quota(rateweir):
    site = start(rateweir, plans("by: [api_key, user], account: org, default_tier: free"))
    for member in ({"user": "ann"}, {"user": "bob"}, {"api_key": "ann"}, {"api_key": "k_new"}):
        assert site.allowed(5, **member) == 3
    site.put("user:ann", tier="pro")
    assert site.allowed(5, user="ann") == 3


def test_accounts_need_no_tiers(rateweir):
    site = start(rateweir, """
        customers: {by: [api_key, user], account: org}
        requests: [{name: quota, key: [org], limit: 3/month}]""")
    site.put("acme", limits={"quota": "4/month"})
    site.put(f"api_key={KEY}", attributes={"org": "acme"})
    assert site.credit("acme", 1, "payment").status == 200
    assert [site.allowed(9, **member) for member in (
        {"api_key": KEY}, {"org": "acme"}, {"org": "hooli"}, {"user": "ann"},
        {"api_key": "invented"}, {"api_key": "another", "org": "globex"})] == [5, 0, 3, 3, 3, 0]


def test_the_last_confirmed_policy_has_the_accounts_and_no_key(rateweir):
    site = start(rateweir, plans("by: [user, api_key], account: org"),
                 f"org,tier,user,api_key\nacme,pro,ann,{KEY}\nhooli,free,bob\nglobex,enterprise\n")
    rateweir.stop()
    assert not any(KEY.encode() in path.read_bytes()
                   for path in rateweir.state_dir.rglob("*") if path.is_file())
    (rateweir.directory / "customers.csv").write_text("damaged")
    rateweir.start(None, "--unattended")
    assert [site.quota(api_key=KEY), site.quota(user="bob"), site.quota(org="globex")] == [6, 3, 9]


def test_check_explains_accounts(rateweir):
    (rateweir.directory / "customers.csv").write_text(ROWS)
    assert ("Each api_key has the plan of its org; 3 listed."
            in rateweir.command("check", rateweir.write(ACCOUNTS)).stdout)
    assert 'add "account: org"' in rateweir.command("check", rateweir.write(KEYS_ONLY)).stdout
