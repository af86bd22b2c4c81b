/* Who is asking, which limits apply, and what a decision says. */
#include <fnmatch.h>

#include "asking.h"

#include "engine/decision_json.h"
#include "engine/plan.h"

static void assert_json(struct decision decision, const char *expected)
{
    char json[DECISION_JSON_MAX + 1] = "";

    decision_json(&decision, json);
    assert_string_equal(json, expected);
}

static bool share_a_key(const char *key, const char *first, const char *second)
{
    AUTO_ENGINE struct engine *engine =
        engine_of(words_printf("requests: [{name: a, key: %s, limit: 1/h}]", key).text);

    assert_true(ask(engine, T0, first).allowed);
    return !ask(engine, T0, second).allowed;
}

static bool matches(const char *match, const char *request)
{
    AUTO_FREE char *policy = xasprintf("requests: [{name: a, match: {%s}, limit: 1/h}]", match);
    AUTO_ENGINE struct engine *engine = engine_of(policy);

    return ask(engine, T0, request).has_limit;
}

static void a_denied_request_uses_no_allowance(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of("requests: [{name: org, key: org, limit: 10/min},"
                  "           {name: user, key: user, limit: 5/min}]");

    assert_int_equal(allowed_of(engine, T0, "org=o user=a", 8), 5);
    assert_int_equal(allowed_of(engine, T0, "org=o user=b", 8), 5);
    assert_int_equal(engine->counters.limits[0].allowed, 10);
    assert_int_equal(engine->counters.limits[0].denied, 3);
    assert_int_equal(engine->counters.limits[1].denied, 6);
}

static void cost_zero_only_looks(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of(plan_with("limit: 2/min, block: 1h, ban: {after: 1}"));

    assert_int_equal(ask(engine, T0, "user=a cost=0").remaining, 2);
    assert_int_equal(engine->memory.entries.map.count, 0);
    assert_true(ask(engine, T0, "user=a cost=2").allowed);
    reload(engine, plan_with("limit: 1/min, block: 1h, ban: {after: 1}"));
    assert_int_equal(ask(engine, T0, "user=a ip=192.0.2.1 cost=0").retry_after, MINUTE);
    assert_true(ask(engine, T0 + MINUTE, "user=a ip=192.0.2.1").allowed);
    assert_int_equal(engine->counters.limits[0].allowed, 2);
    assert_int_equal(engine->counters.limits[0].denied, 0);
}

static void attempts_do_not_extend_a_block(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: 1/s, block: 2min"));

    assert_int_equal(allowed_of(engine, T0, "user=a", 2), 1);
    assert_int_equal(ask(engine, T0 + 119 * SECOND, "user=a").retry_after, SECOND);
    assert_int_equal(allowed_of(engine, T0 + 2 * MINUTE, "user=a", 2), 1);
    reload(engine, plan_with("limit: 1/s, block: 5s"));
    assert_int_equal(ask(engine, T0 + 2 * MINUTE, "user=a").retry_after, 5 * SECOND);
    assert_true(ask(engine, T0 + 125 * SECOND, "user=a").allowed);
}

static void one_client_has_one_key(void **state)
{
    static const char *const same[][3] = {
        {"[ip]", "ip=192.0.2.1", "ip=::ffff:192.0.2.1"},
        {"[ip]", "ip=192.0.2.1", "ip=192.0.2.1:5555"},
        {"[ip]", "ip=192.0.2.1", "ip=64:ff9b::c000:201"},
        {"[ip]", "ip=192.0.2.1", "ip=[::FFFF:c000:201]:80"},
        {"[ip]", "ip=2001:db8:0:1::1", "ip=[2001:DB8:0:1:ffff::9]:443"},
        {"[ip]", "ip=fe80::1%eth0", "ip= \"[fe80::2]\" &"},
        {"[api_key]", "api_key=k1", "api_key=bearer   k1&"},
        {"[host]", "host=example.com", "host=Example.COM.:8443"},
        {"[host]", "host=[::1]", "host=[::1]:80"},
        {"[method]", "method=POST", "METHOD=post"},
        {"[user]", "user=", "other=x"},
    };
    static const char *const apart[][3] = {
        {"[user, org]", "user=a_b org=c", "user=a org=b_c"},
        {"[user, org]", "user=ab org=c", "user=a org=bc"},
        {"[user, org]", "user=a", "org=a"},
        {"[user, org]", "user=a org=b", "user=b org=a"},
        {"[user]", "user=a", "user=A"},
        {"[ip]", "ip=192.0.2.1", "ip=192.0.2.2"},
        {"[ip]", "ip=2001:db8:0:1::1", "ip=2001:db8:0:2::1"},
        {"[ip]", "ip=0.0.0.0", "ip=::"},
        {"[ip]", "ip=64:ff9b::c000:201", "ip=64:ff9b::c000:202"},
        {"[ip]", "ip=192.0.2.1", "ip=64:ff9b::1:c000:201"},
    };

    for (size_t i = 0; i < COUNT_OF(same); i++)
        assert_true(share_a_key(same[i][0], same[i][1], same[i][2]));
    for (size_t i = 0; i < COUNT_OF(apart); i++)
        assert_false(share_a_key(apart[i][0], apart[i][1], apart[i][2]));
}

static void the_order_of_a_key_does_not_matter(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of("requests: [{name: a, key: [to, from, ip], limit: 10/month}]");

    assert_true(ask(engine, T0, "from=a to=b ip=::1 cost=7").allowed);
    assert_int_equal(ask(engine, T0, "from=b to=a ip=::1").remaining, 9);
    reload(engine, "requests: [{name: a, key: [IP, From, to], limit: 10/month}]");
    assert_int_equal(ask(engine, T0, "from=a to=b ip=::1").remaining, 2);
    assert_int_equal(ask(engine, T0, "from=b to=a ip=::1").remaining, 8);
}

static void a_path_has_one_form(void **state)
{
    static const char *const login[] = {
        "/login/",        "/LOGIN",          "//login",
        "/login?next=/a", "/login#x",        "/%6cogin",
        "/%4Cogin",       "/a/../login",     "/./login/.",
        "/../../login",   "/a%2f..%2flogin", "/a/%2e%2E/login",
        "login",          "/login/a/..",     "HTTP://a.test/login",
    };
    static const char *const others[] = {"/login2",    "/%256cogin", "/login%3Fa", "/a/login",
                                         "/login/..",  "/login%",    "/login%0",   "/login%00",
                                         "/login/...", "/"};

    for (size_t i = 0; i < COUNT_OF(login); i++)
        assert_true(matches("path: /Login/", words_printf("path=%s", login[i]).text));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(matches("path: /login", words_printf("path=%s", others[i]).text));
}

static void matches_take_lists_wildcards_and_prefixes(void **state)
{
    assert_true(matches("path: /api/*", "path=/api/v1/x"));
    assert_true(matches("path: /api/*", "path=/api/"));
    assert_false(matches("path: /api/*", "path=/apix"));
    assert_true(matches("path: /*", "path=/"));
    assert_true(matches("path: '*.PHP'", "path=/a/b.php?x"));
    assert_true(matches("path: /u/*/keys/*/rotate", "path=/u/1/keys/2/rotate"));
    assert_false(matches("user: a*a", "user=a"));
    assert_true(matches("user: '*'", "path=/"));
    assert_true(matches("host: '*.example.com'", "host=A.example.com:443"));
    assert_true(matches("method: [get, HEAD]", "method=GET"));
    assert_false(matches("method: GET, path: /a", "method=GET path=/b"));
    assert_true(matches("user: [a, b, c, d, e, f, g, h, i, j, k*]", "user=j"));
    assert_false(matches("user: [a, b, c, d, e, f, g, h, i, j, k*]", "user=l"));
    assert_true(matches("ip: [10.0.0.0/8, '2001:db8::7']", "ip=2001:db8::7"));
    assert_false(matches("ip: [10.0.0.0/8, '2001:db8::7']", "ip=2001:db8::8"));
    assert_false(matches("ip: 0.0.0.0/0", "user=a"));
    assert_true(matches("ip: '64:ff9b::a00:0/104'", "ip=10.1.2.3"));
    assert_true(matches("ip: '64:ff9b::a00:1-64:ff9b::a00:9'", "ip=64:ff9b::a00:9"));
    assert_false(matches("ip: ['64:ff9b::/96', '::/0']", "ip=10.1.2.3"));
    assert_false(matches("ip: '64:ff9b::-64:ff9b::ffff:ffff'", "ip=10.1.2.3"));
}

static void requests_without_the_key_share_an_allowance(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: 3/min"));

    assert_int_equal(allowed_of(engine, T0, "ip=192.0.2.1", 2), 2);
    assert_int_equal(allowed_of(engine, T0, "ip=192.0.2.2", 2), 1);
    assert_int_equal(engine->counters.limits[0].missing_key, 4);
}

static void tiers_come_from_the_caller_a_command_or_the_policy(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(
        "customers: {by: user, tiers: {alice: gold}, default_tier: basic}\n"
        "requests: [{name: plan, key: user, limit: {basic: 5/s, gold: 9/s, staff: unlimited},"
        "            overrides: {acme: 70/min}}]");
    struct decision decision;

    assert_int_equal(ask(engine, T0, "user=alice").limit, 9);
    assert_int_equal(ask(engine, T0, "user=bob").limit, 5);
    assert_int_equal(ask(engine, T0, "user=bob tier=Gold").limit, 9);
    assert_int_equal(ask(engine, T0, "user=acme").limit, 70);
    assert_false(ask(engine, T0, "user=bob tier=staff").has_limit);
    assert_false(ask(engine, T0, "").has_limit);
    assert_fails_with(try_asking(engine, T0, "user=bob tier=x", &decision, &err), "unknown tier");
    tier_changes_set(&engine->customers.tiers, "alice", "basic", &engine->policy->requests.tiers);
    assert_int_equal(ask(engine, T0, "user=alice").limit, 5);
    tier_changes_set(&engine->customers.tiers, "alice", NULL, NULL);
    assert_int_equal(ask(engine, T0, "user=alice").limit, 9);
}

static void invented_keys_gain_nothing(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of("customers: {by: api_key, tiers: {real: paid}}\n"
                  "requests: [{name: a, key: api_key, limit: {anonymous: 2/min, paid: 9/min}}]");
    int allowed = 0;

    for (int i = 0; i < 10; i++)
        allowed += ask(engine, T0, words_printf("api_key=made-up-%d", i).text).allowed;
    assert_int_equal(allowed, 2);
    assert_int_equal(allowed_of(engine, T0, "api_key=real", 10), 9);
}

static void a_dry_run_counts_what_enforcing_would_refuse(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of("requests: [{name: real, limit: 5/min},"
                  "           {name: trial, limit: 2/min, dry_run: true, ban: {after: 1}}]");
    AUTO_ENGINE struct engine *all = engine_of("dry_run: true\ndeny: 192.0.2.9\n"
                                               "requests: [{name: org, key: [], limit: 10/min},"
                                               "           {name: each, limit: 5/min}]");

    assert_int_equal(allowed_of(engine, T0, "ip=192.0.2.1", 2), 2);
    assert_json(ask(engine, T0, "ip=192.0.2.1"),
                "{\"allowed\":true,\"rule\":\"real\",\"limit\":5,\"remaining\":2,\"reset\":60,"
                "\"retry_after\":null,\"delay\":0,\"would_deny\":\"trial\"}");
    assert_int_equal(engine->counters.limits[1].would_deny, 1);
    assert_int_equal(engine->counters.limits[1].denied + engine->bans.map.count, 0);

    assert_int_equal(allowed_of(all, T0, "ip=192.0.2.1", 8), 8);
    assert_int_equal(allowed_of(all, T0, "ip=192.0.2.9", 8), 8);
    assert_int_equal(all->counters.by_deny_list, 8);
    assert_int_equal(allowed_of(all, T0, "ip=192.0.2.2", 5), 5);
    assert_int_equal(all->counters.limits[0].would_deny, 0);
    assert_int_equal(all->counters.limits[1].would_deny, 3);
}

static void a_decision_as_json(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: {rate: 100/min, burst: 21}"));

    assert_true(ask(engine, T0, "user=a cost=21").allowed);
    assert_json(ask(engine, T0 + 50 * MICROSECOND, "user=a"),
                "{\"allowed\":false,\"rule\":\"plan\",\"limit\":21,\"remaining\":0,"
                "\"reset\":12.59995,\"retry_after\":0.59995,\"delay\":0}");
    assert_json(ask(engine, T0 + SECOND, "user=b cost=22"),
                "{\"allowed\":false,\"rule\":\"plan\",\"limit\":21,\"remaining\":21,\"reset\":0,"
                "\"retry_after\":null,\"delay\":0}");
}

static void mistakes_are_errors_and_charge_nothing(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: 1/min"));
    struct decision decision;
    uint64_t cost;

    assert_fails_with(try_asking(engine, T0, "user=a ip=1.2.3", &decision, &err), "not an IPv4");
    assert_fails_with(try_asking(engine, T0, "user=a ip=[::1]x", &decision, &err), "not an IPv4");
    assert_fails_with(try_asking(engine, T0, "user=a user=b", &decision, &err), "twice");
    assert_fails_with(try_asking(engine, T0, "user=a cost=1000000000000001", &decision, &err),
                      "cost");
    assert_fails_with(request_parse_cost(TEXT("-1"), &cost, &err), "whole number");
    assert_fails_with(request_parse_cost(TEXT("18446744073709551617"), &cost, &err),
                      "whole number");
    assert_true(ask(engine, T0, "user=a").allowed);
}

static void requests_together_are_all_or_nothing(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: 5/min"));
    struct written_request written[3];
    struct request requests[] = {request_of("user=b", &written[0]),
                                 request_of("user=a cost=3", &written[1]),
                                 request_of("user=a cost=3", &written[2])};
    struct decision decisions[3];
    struct request_batch batch = {.requests = requests, .count = 3, .decisions = decisions};

    assert_succeeds(engine_decide(context_of(engine), &batch, T0, &err));
    assert_true(decisions[0].allowed && !decisions[1].allowed && !batch.verdict->allowed);
    assert_int_equal(decisions[0].remaining, 5);
    requests[2].cost = 2;
    assert_succeeds(engine_decide(context_of(engine), &batch, T0, &err));
    assert_true(batch.verdict->allowed);
    assert_int_equal(batch.verdict->remaining, 0);
    assert_int_equal(decisions[0].remaining, 4);
}

static void a_throttle_is_described_in_a_dry_run_and_can_be_forgotten(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of("dry_run: true");
    struct request request = {.cost = 1,
                              .throttle = &(struct throttle){TEXT("a"), 2, 1, HOUR, false}};
    struct decision decision;
    struct request_batch batch = {.requests = &request, .count = 1, .decisions = &decision};

    for (int i = 0; i < 3; i++)
        assert_succeeds(engine_decide(context_of(engine), &batch, T0, &err));
    assert_true(decision.allowed && decision.has_limit && decision.dry_run_rule);
    assert_true(decision.remaining == 0 && decision.retry_after == 0 && decision.reset == 2 * HOUR);
    engine_forget_throttle(engine, TEXT("a"));
    assert_succeeds(engine_decide(context_of(engine), &batch, T0, &err));
    assert_int_equal(decision.remaining, 1);
}

/* A store that answers when the test says so. */
static struct {
    struct store store;
    struct transaction *waiting[2];
    int count;
} slow;

static int transact_later(struct store *store, struct transaction *transaction)
{
    slow.waiting[slow.count++] = transaction;
    return STORE_PENDING;
}

static void note_rule(struct request_batch *batch)
{
    *(struct words *)batch->context = words_printf("%s", batch->verdict->rule);
}

static void a_store_may_answer_after_a_reload_or_a_cancel(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: 5/min"));
    struct written_request written;
    struct request request = request_of("user=a", &written);
    struct decision decisions[2];
    struct request_batch batches[2];
    struct words rules[2] = {0};
    struct error err;

    slow.store.transact = transact_later;
    engine->store = &slow.store;
    for (int i = 0; i < 2; i++) {
        batches[i] = (struct request_batch){&request,  1,    &decisions[i], note_rule,
                                            &rules[i], NULL, NULL,          false};
        assert_int_equal(engine_decide(context_of(engine), &batches[i], T0, &err), ENGINE_PENDING);
    }
    engine_cancel(engine, &batches[0]);
    reload(engine, "requests: [{name: new, limit: 1/s}, {name: plan, limit: 1/s}]");
    for (int i = 0; i < 2; i++) {
        engine->memory.store.transact(&engine->memory.store, slow.waiting[i]);
        slow.waiting[i]->done(slow.waiting[i]);
    }
    assert_string_equal(rules[0].text, "");
    assert_string_equal(rules[1].text, "plan");
    assert_int_equal(decisions[1].remaining, 3);
    assert_int_equal(engine->counters.limits[1].allowed, 2);
}

static struct words random_text(uint64_t *seed, const char *alphabet)
{
    struct words text = {""};

    for (uint64_t i = 0, length = 1 + draw(seed, 7); i < length; i++)
        text.text[i] = alphabet[draw(seed, strlen(alphabet))];
    return text;
}

static char *random_matches(uint64_t *seed, int count)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    fputs("requests:\n", out);
    for (int i = 0; i < count; i++) {
        fprintf(out, "- {name: n%d, limit: 9999/s, match: {", i);
        if (draw(seed, 2))
            fprintf(out, "user: ['%s', '%s'],", random_text(seed, "abc*").text,
                    random_text(seed, "abc").text);
        if (draw(seed, 2))
            fprintf(out, "path: '/%s',", random_text(seed, "ab/*").text);
        if (draw(seed, 2))
            fprintf(out, "ip: 10.0.%d.0/%d,", (int)draw(seed, 8), 15 + (int)draw(seed, 18));
        fputs("}}\n", out);
    }
    fclose(out);
    return text;
}

static void the_index_misses_no_limit(void **state)
{
    uint64_t seed = 0;
    AUTO_FREE char *text = random_matches(&seed, 500);
    AUTO_ENGINE struct engine *engine = engine_of(text);
    const struct request_policy *policy = &engine->policy->requests;

    assert_non_null(policy->index.patterns);
    for (int i = 0; i < 2000; i++) {
        struct words request =
            words_printf("user=%s path=/%s ip=10.0.%d.%d", random_text(&seed, "abc").text,
                         random_text(&seed, "ab/").text, (int)draw(&seed, 8), (int)draw(&seed, 4));
        size_t matching = 0;

        ask(engine, T0, request.text);
        for (size_t j = 0; j < policy->count; j++)
            matching +=
                match_holds(&policy->limits[j].match, &context_of(engine)->planner.subject.values);
        assert_int_equal(context_of(engine)->plan->check_count, matching);
    }
}

static void a_long_list_of_patterns_matches_as_fnmatch_does(void **state)
{
    uint64_t seed = 0;

    for (int round = 0; round < 40; round++) {
        AUTO_FREE char *list = xstrdup("");
        struct words patterns[60];
        int count = 1 + (int)draw(&seed, COUNT_OF(patterns));

        for (int i = 0; i < count; i++) {
            patterns[i] = words_printf("%s%s", random_text(&seed, "abc*").text,
                                       random_text(&seed, "abcab*").text);
            free(EXCHANGE(list, xasprintf("%s'%s',", list, patterns[i].text)));
        }

        AUTO_FREE char *text = xasprintf("requests: {name: a, limit: 0/s, match: {a: [%s]}}", list);
        AUTO_ENGINE struct engine *engine = engine_of(text);
        for (int i = 0; i < 500; i++) {
            struct words request = words_printf("a=%s%s", random_text(&seed, "abc").text,
                                                random_text(&seed, "ab").text);
            bool matches = false;

            for (int j = 0; j < count; j++)
                matches |= fnmatch(patterns[j].text, request.text + 2, 0) == 0;
            assert_int_equal(ask(engine, T0, request.text).allowed, !matches);
        }
    }
}

static void repeating_an_anchor_hides_no_limit(void **state)
{
    AUTO_FREE char *text = xstrdup("requests:\n"), *request = xstrdup("path=");

    for (int i = 0; i < 20; i++)
        free(EXCHANGE(text, xasprintf("%s- {name: n%d, limit: %d/s, match: {path: '*/r%02d/*'}}\n",
                                      text, i, i == 19 ? 0 : 9, i)));
    for (int i = 0; i < 2000; i++)
        free(EXCHANGE(request, xasprintf("%s/r%02d/x", request, i == 1999 ? 19 : 0)));

    AUTO_ENGINE struct engine *engine = engine_of(text);
    assert_string_equal(ask(engine, T0, request).rule, "n19");
}

static void contexts_share_usage_and_nothing_else(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: 5/min"));
    CLEANUP(engine_context_free_cleanup) struct engine_context *other = engine_context_new(engine);
    struct written_request written;
    struct request request = request_of("user=a", &written);
    struct decision decision;
    struct request_batch batch = {.requests = &request, .count = 1, .decisions = &decision};

    assert_succeeds(engine_decide(other, &batch, T0, &err));
    assert_int_equal(ask(engine, T0, "user=a").remaining, 3);
    assert_int_equal(ask(engine, T0, "user=b cost=5").remaining, 0);

    struct key key = plan_key(batch.plan, &batch.plan->checks[0]);
    assert_string_equal(key_words(&key).text, "user=a");
    assert_int_equal(plan_charge(batch.plan, &batch.plan->checks[0])->outcome.remaining, 4);
}

static void a_key_of_two_attributes_is_reset_during_a_trial(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of("requests: [{name: a, key: [user, team], limit: 5/h}]");
    AUTO_POLICY struct policy *confirmed = policy_hold(engine->policy);

    reload(engine, "requests: [{name: a, key: [user, team], limit: 2/min}]");
    engine_use_trial(engine, T0 + HOUR, confirmed);
    assert_int_equal(allowed_of(engine, T0, "user=a team=b", 3), 2);
    engine_forget_key(engine, &(struct key){.limit = engine->policy->requests.limits,
                                            .subject = &context_of(engine)->planner.subject});
    assert_int_equal(allowed_of(engine, T0, "user=a team=b", 3), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_denied_request_uses_no_allowance),
        cmocka_unit_test(cost_zero_only_looks),
        cmocka_unit_test(attempts_do_not_extend_a_block),
        cmocka_unit_test(one_client_has_one_key),
        cmocka_unit_test(the_order_of_a_key_does_not_matter),
        cmocka_unit_test(a_path_has_one_form),
        cmocka_unit_test(matches_take_lists_wildcards_and_prefixes),
        cmocka_unit_test(requests_without_the_key_share_an_allowance),
        cmocka_unit_test(tiers_come_from_the_caller_a_command_or_the_policy),
        cmocka_unit_test(invented_keys_gain_nothing),
        cmocka_unit_test(a_dry_run_counts_what_enforcing_would_refuse),
        cmocka_unit_test(a_decision_as_json),
        cmocka_unit_test(mistakes_are_errors_and_charge_nothing),
        cmocka_unit_test(requests_together_are_all_or_nothing),
        cmocka_unit_test(a_throttle_is_described_in_a_dry_run_and_can_be_forgotten),
        cmocka_unit_test(a_store_may_answer_after_a_reload_or_a_cancel),
        cmocka_unit_test(the_index_misses_no_limit),
        cmocka_unit_test(a_long_list_of_patterns_matches_as_fnmatch_does),
        cmocka_unit_test(repeating_an_anchor_hides_no_limit),
        cmocka_unit_test(contexts_share_usage_and_nothing_else),
        cmocka_unit_test(a_key_of_two_attributes_is_reset_during_a_trial),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
