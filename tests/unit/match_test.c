/* Targets that servers read differently, exempt requests, and long values. */
#include <fnmatch.h>

#include "asking.h"
#include "engine/plan.h"

static bool refuses(const char *match, const char *request)
{
    AUTO_FREE char *policy = xasprintf("requests: [{name: a, match: {%s}, limit: 0/h}]", match);
    AUTO_ENGINE struct engine *engine = engine_of(policy);

    return !ask(engine, T0, request).allowed;
}

static bool refuses_target(const char *pattern, const char *target)
{
    /* Enough others that the condition gets an index. */
    AUTO_FREE char *many =
        xasprintf("path: [/1*, /2*, /3*, /4*, /5*, /6*, /7*, /8*, '%s']", pattern);
    struct words request = words_printf("path=%s", target);
    bool alone = refuses(words_printf("path: '%s'", pattern).text, request.text);

    assert_int_equal(refuses(many, request.text), alone);
    return alone;
}

static void any_usual_reading_of_a_target_meets_a_limit(void **state)
{
    static const char *const met[][2] = {
        {"/login", "/login\\#"},
        {"/login", "/login;a=1"},
        {"/login", "/login%3Ba=1"},
        {"/login", "/login;a/b"},
        {"/login", "/;a/login/;b"},
        {"/login", "/a/..;/login"},
        {"/login", "/a/%2e%2e;x/login"},
        {"/login", "/login;a%2F..%2Fb"},
        {"/login", "/a\\..\\login"},
        {"/login", "/a%5c..%5clogin"},
        {"/login", "/a%2Fb/../login"},
        {"/login", "/a#/../login"},
        {"/login", "//a/login"},
        {"/login", "/\\a/login"},
        {"/a/login", "/a;x/login;y?z"},
        {"/a/login", "/a//../login"},
        {"/a/login", "/a/..;/../login;x"},
        {"/files/*", "/files/..%2Fa"},
        {"/files/*", "/files/%2e%2e/a"},
        {"/files/*", "/files/../a"},
        {"/files/*", "//files/../a"},
        {"/files/*", "/files;x/../a"},
        {"/files/*", "/a/../files/..%2F..%2Fb"},
        {"/files/*", "/files\\..\\a#"},
        {"/u/*/keys", "/u//keys"},
        {"/u/*/keys", "/u/./keys"},
        {"/u/*/keys", "/u/a#b/keys"},
        {"*.php", "/a.php;.png"},
    };
    static const char *const missed[][2] = {
        {"/login", "/login2;a"},  {"/login", "/a;/login"},    {"/login", "/a?;/../login"},
        {"/login", "/a%2Flogin"}, {"/login", "/login%253Ba"}, {"/files/*", "/filesystem/../a"},
    };

    for (size_t i = 0; i < COUNT_OF(met); i++)
        if (!refuses_target(met[i][0], met[i][1]))
            fail_test("%s passes %s", met[i][1], met[i][0]);
    for (size_t i = 0; i < COUNT_OF(missed); i++)
        if (refuses_target(missed[i][0], missed[i][1]))
            fail_test("%s meets %s", missed[i][1], missed[i][0]);
}

static void head_meets_a_limit_on_get(void **state)
{
    assert_true(refuses("method: GET", "method=HEAD"));
    assert_true(refuses("method: [put, 'g*']", "method=head"));
    assert_false(refuses("method: HEAD", "method=GET"));
    assert_false(refuses("method: POST", "method=HEAD"));
}

static void a_target_is_charged_once_among_many_limits(void **state)
{
    AUTO_FREE char *text = xstrdup("requests:\n");

    for (int i = 0; i < 20; i++)
        free(EXCHANGE(
            text, xasprintf("%s- {name: n%d, limit: 3/h, match: {path: /r%02d/*}}\n", text, i, i)));

    AUTO_ENGINE struct engine *engine = engine_of(text);
    assert_int_equal(allowed_of(engine, T0, "path=/r07/a;b/..%2F..%2Fc", 9), 3);
}

static void varying_a_target_buys_no_new_key(void **state)
{
    static const char *const formats[] = {"path=/api/x;n=%d", "path=/api/x#/../%d",
                                          "path=/api/%d/..;/x", "path=//%d/api/x"};

    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        AUTO_ENGINE struct engine *engine =
            engine_of("requests: {name: a, match: {path: /api/*}, key: [ip, path], limit: 3/h}");
        int allowed = ask(engine, T0, "path=/api/x").allowed;

        for (int n = 0; n < 9; n++)
            allowed += ask(engine, T0, words_printf(formats[i], n).text).allowed;
        assert_int_equal(allowed, 3);
        assert_true(ask(engine, T0, "path=/api/y").allowed);
    }
}

static void readings_of_requests_together_meet_at_their_key(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of("requests: {name: a, key: path, limit: 3/h}");
    struct written_request written[3];
    struct request requests[] = {request_of("path=/x;1", written),
                                 request_of("path=/x;2", written + 1),
                                 request_of("path=/x", written + 2)};
    struct decision decisions[3];
    struct request_batch batch = {.requests = requests, .count = 3, .decisions = decisions};

    assert_succeeds(engine_decide(context_of(engine), &batch, T0, &err));
    assert_true(batch.verdict->allowed);
    assert_false(ask(engine, T0, "path=/x").allowed);
}

static void a_denial_under_several_keys_is_one_step_to_a_ban(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of("requests: {name: a, key: path, limit: 1/h, ban: {after: 4}}");

    allowed_of(engine, T0, "ip=192.0.2.1 path=/x;1", 4);
    assert_string_equal(ask(engine, T0, "ip=192.0.2.1 path=/x;1").rule, "a");
    assert_int_equal(engine->counters.limits[0].bans, 1);
}

static void a_request_is_exempt_only_under_every_reading(void **state)
{
    static const char *const exempt[] = {"path=/healthz", "path=/static/a.css;v=1",
                                         "method=OPTIONS path=/a;b", "tier=staff"};
    static const char *const limited[] = {"path=/healthz2",          "path=/static/../login",
                                          "path=/static/..;/login",  "path=/login/../healthz",
                                          "path=/healthz#/../login", "path=/static/..\\login",
                                          "path=//static/login",     "path=/healthz ip=192.0.2.9"};
    AUTO_ENGINE struct engine *engine =
        engine_of("exempt: [{path: [/healthz, /static/*]}, {method: OPTIONS}, {tier: staff}]\n"
                  "deny: 192.0.2.9\nrequests: {name: a, limit: 0/h}");

    for (size_t i = 0; i < COUNT_OF(exempt); i++)
        assert_true(ask(engine, T0, exempt[i]).allowed);
    for (size_t i = 0; i < COUNT_OF(limited); i++)
        assert_false(ask(engine, T0, limited[i]).allowed);
}

static void not_takes_what_its_matches_leave(void **state)
{
    assert_true(refuses("not: {method: GET, path: /a}", "method=GET path=/b"));
    assert_false(refuses("not: {method: GET, path: /a}", "method=HEAD path=/a"));
    assert_false(refuses("not: [{method: GET}, {path: /a}]", "method=GET path=/b"));
    assert_true(refuses("not: [{method: GET}, {path: /a}]", "method=PUT path=/b"));
    assert_true(refuses("not: {ip: 192.0.2.0/24}", "path=/a"));
    assert_false(refuses("not: {ip: 192.0.2.0/24}", "ip=192.0.2.1"));
    assert_true(refuses("not: {path: /a/*, not: {path: /a/b}}", "path=/a/b"));
    assert_false(refuses("not: {path: /a/*, not: {path: /a/b}}", "path=/a/c"));
}

static void not_spares_a_target_only_under_every_reading(void **state)
{
    assert_false(refuses("not: {path: /static/*}", "path=/static/a.css;v=1"));
    assert_true(refuses("not: {path: /static/*}", "path=/static/..;/login"));
    assert_true(refuses("not: {path: /static/*}", "path=/login/../static/a"));
    /* One reading is outside /api, and the other is excluded. */
    assert_false(refuses("path: /api/*, not: {path: /api/up}", "path=//x/api/up"));

    AUTO_ENGINE struct engine *engine =
        engine_of("exempt: {not: {path: /api/*}}\nrequests: {name: a, limit: 0/h}");
    assert_true(ask(engine, T0, "path=/about;a").allowed);
    assert_false(ask(engine, T0, "path=/about/..;/api/a").allowed);
    assert_false(ask(engine, T0, "path=/api/../about").allowed);
}

static void a_tier_that_not_excludes_needs_no_rate(void **state)
{
    AUTO_POLICY struct policy *policy = NULL;
    struct error cause;
    AUTO_ENGINE struct engine *engine =
        engine_of("requests: {name: a, match: {not: {tier: Staff}}, limit: {free: 0/h}}");

    assert_true(ask(engine, T0, "tier=staff").allowed);
    assert_false(ask(engine, T0, "tier=free").allowed);
    assert_true(refuses("not: {tier: staff, path: /a}", "tier=staff path=/b"));
    assert_false(refuses("not: {tier: staff, path: /a}", "tier=staff path=/a"));
    assert_true(parse_policy("requests: {name: a, match: {not: {tier: staff, path: /a}}, "
                             "limit: {free: 0/h}}",
                             &policy, &cause) < 0);
    assert_non_null(strstr(cause.text, "no rate for the tier \"staff\""));
}

static void not_is_tried_among_many_limits(void **state)
{
    AUTO_FREE char *text = xstrdup("requests:\n- {name: rest, limit: 0/h, match: {not: {a: x}}}\n");

    for (int i = 0; i < 20; i++)
        free(EXCHANGE(text,
                      xasprintf("%s- {name: n%d, limit: 0/h, match: {path: /%d, not: {b: y}}}\n",
                                text, i, i)));

    AUTO_ENGINE struct engine *engine = engine_of(text);
    assert_string_equal(ask(engine, T0, "path=/7 b=y").rule, "rest");
    assert_string_equal(ask(engine, T0, "path=/7 a=x").rule, "n7");
    assert_true(ask(engine, T0, "path=/7 a=x b=y").allowed);
}

static void ignore_case_holds_in_keys_matches_and_customers(void **state)
{
    static const char *const same[][2] = {{"Ann@Example.ORG", "ann@example.org"},
                                          {"\u00c9VA", "\u00e9va"},
                                          {"\u212aim", "kim"},
                                          {"\u03a3\u03a3", "\u03c3\u03c2"},
                                          {"\u023a", "\u2c65"},
                                          {"A\xff\xc3", "a\xff\xc3"}};
    AUTO_ENGINE struct engine *engine =
        engine_of("attributes: {email: {ignore_case: true}}\n"
                  "customers: {by: email, default_tier: free, tiers: {Boss@X: vip}}\n"
                  "requests: [{name: a, key: email, limit: {free: 1/h, vip: 3/h}},\n"
                  "           {name: b, match: {email: '*@SPAM'}, limit: 0/h}]");

    for (size_t i = 0; i < COUNT_OF(same); i++) {
        assert_true(ask(engine, T0, words_printf("email=%s", same[i][0]).text).allowed);
        assert_false(ask(engine, T0, words_printf("email=%s", same[i][1]).text).allowed);
    }
    assert_int_equal(allowed_of(engine, T0, "email=bOSS@x", 9), 3);
    assert_string_equal(ask(engine, T0, "email=a@Spam").rule, "b");
}

static void a_network_is_written_as_its_prefix_is(void **state)
{
    char buffer[NETWORK_TEXT_SIZE];
    uint64_t seed = 0;

    for (int i = 0; i < 5000; i++) {
        ip_address address = 0;

        for (int group = 0; group < 8; group++)
            address = address << 16 | draw(&seed, 1 << 4 * draw(&seed, 5));
        address = i % 2 ? address : IPV4_FIRST | (uint32_t)address;
        assert_string_equal(canonical_network(address, buffer).data,
                            prefix_words(prefix_of(address, i % 2 ? 48 : 120)).text);
    }
}

static void neighbours_share_a_network(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of("requests: {name: a, key: network, limit: 1/h}");

    assert_true(ask(engine, T0, "ip=192.0.2.1").allowed);
    assert_false(ask(engine, T0, "ip=64:ff9b::192.0.2.255").allowed);
    assert_false(ask(engine, T0, "network=192.0.2.0/24").allowed);
    assert_true(ask(engine, T0, "ip=192.0.2.1 network=mainnet").allowed);
    assert_true(ask(engine, T0, "ip=192.0.3.1").allowed);
    assert_true(ask(engine, T0, "ip=2001:db8:1:2::1").allowed);
    assert_false(ask(engine, T0, "ip=2001:db8:1:ffff::1").allowed);
    assert_true(ask(engine, T0, "ip=2001:db8:2::1").allowed);
}

static char *random_text(uint64_t *seed, size_t length, const char *alphabet)
{
    char *text = xcalloc(length + 1, 1);

    for (size_t i = 0; i < length; i++)
        text[i] = alphabet[draw(seed, strlen(alphabet))];
    return text;
}

static void an_indexed_text_is_searched_as_memmem_does(void **state)
{
    static const char *const alphabets[] = {"ab", "aaaaaaab", "abcdef\xff"};
    uint64_t seed = 0, found = 0;

    for (int round = 0; round < 60; round++) {
        CLEANUP(searches_clear) struct searches searches = {0};
        AUTO_FREE char *bytes = random_text(&seed, 129 + draw(&seed, 900), alphabets[round % 3]);
        struct text text = text_of(bytes);

        for (int i = 0; i < 1000; i++) {
            AUTO_FREE char *piece = random_text(&seed, draw(&seed, 9), alphabets[round % 3]);
            size_t from = draw(&seed, text.length + 1);
            const char *place = strstr(bytes + from, piece);

            assert_ptr_equal(searches_find(&searches, text, from, text_of(piece)), place);
            found += place != NULL;
        }
        assert_null(searches_find(&searches, (struct text){bytes, text.length - 1}, 0, text));
    }
    assert_true(found > 20000 && found < 55000);
}

/* Each request's value lies where the last one's did. */
static void long_values_match_as_fnmatch_does(void **state)
{
    AUTO_FREE char *text = xstrdup("requests:\n");
    struct words patterns[100];
    uint64_t seed = 0, met = 0;

    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        AUTO_FREE char *inside = random_text(&seed, 9, "aabbcc*");

        patterns[i] = words_printf("*%s*", inside);
        free(EXCHANGE(text, xasprintf("%s- {name: n%zu, limit: 999/s, match: {a: '%s'}}\n", text, i,
                                      patterns[i].text)));
    }

    AUTO_ENGINE struct engine *engine = engine_of(text);
    char request[400] = "a=";
    for (int round = 0; round < 100; round++) {
        AUTO_FREE char *value = random_text(&seed, 300, "abc");
        size_t matching = 0;

        memcpy(request + 2, value, 301);
        ask(engine, T0, request);
        for (size_t i = 0; i < COUNT_OF(patterns); i++)
            matching += fnmatch(patterns[i].text, value, 0) == 0;
        assert_int_equal(context_of(engine)->plan->check_count, matching);
        met += matching;
    }
    assert_true(met > 1000 && met < 9000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_usual_reading_of_a_target_meets_a_limit),
        cmocka_unit_test(head_meets_a_limit_on_get),
        cmocka_unit_test(a_target_is_charged_once_among_many_limits),
        cmocka_unit_test(varying_a_target_buys_no_new_key),
        cmocka_unit_test(readings_of_requests_together_meet_at_their_key),
        cmocka_unit_test(a_denial_under_several_keys_is_one_step_to_a_ban),
        cmocka_unit_test(a_request_is_exempt_only_under_every_reading),
        cmocka_unit_test(not_takes_what_its_matches_leave),
        cmocka_unit_test(not_spares_a_target_only_under_every_reading),
        cmocka_unit_test(a_tier_that_not_excludes_needs_no_rate),
        cmocka_unit_test(not_is_tried_among_many_limits),
        cmocka_unit_test(ignore_case_holds_in_keys_matches_and_customers),
        cmocka_unit_test(a_network_is_written_as_its_prefix_is),
        cmocka_unit_test(neighbours_share_a_network),
        cmocka_unit_test(an_indexed_text_is_searched_as_memmem_does),
        cmocka_unit_test(long_values_match_as_fnmatch_does),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
