/*
 * Calls to `listen.api` of a whole daemon, on a socket pair. Each line is "METHOD TARGET BODY", or
 * with no space the attributes of a request to decide, as in "org=acme&user=ann", or "SPOOL" and
 * a row for the meter. The daemon's file
 * is included because all that it exports listens.
 */
#include "daemon/daemon.c" /* NOLINT(bugprone-suspicious-include) */
#include "engine/replica_changes.h"
#include "fuzz/rig.h"
#include "serve/protocols.h"

static const char policy_text[] =
    "listen: {api_token_file: token}\n"
    "allow: [192.0.2.10]\n"
    "attributes: {email: {ignore_case: true}}\n"
    "customers: {by: [api_key, user, email], account: org, file: customers.csv}\n"
    "requests:\n"
    "- {name: quota, key: [org], limit: {basic: 3/month, premium: unlimited}}\n"
    "- {name: burst, key: [api_key], limit: {rate: 1/s, burst: 2}}\n"
    "- {name: log, key: [org, tier], algorithm: sliding-log, limit: 9/min, cost: n}\n"
    "- {name: slots, key: [org], in_flight: 2}\n"
    "- {name: daily, match: {region: '*'}, key: [model, user, ip], limit: 9/day, meter: true}\n";

/* Of all that the daemon has been told about customers. */
static uint64_t fingerprint(struct engine *engine)
{
    uint64_t sum = engine->bans.map.count;

    MAP_FOREACH (const struct change *, change, &engine_replica(engine)->changes)
        sum += hash_text(text_of(change->value), change->item.id);
    return sum;
}

static void decide(struct pool *pool, struct text line)
{
    struct attribute attributes[REQUEST_MAX_ATTRIBUTES];
    struct request request = {attributes, .cost = 1, .max_wait = NEVER};
    struct decision decision;
    struct request_batch batch = {.requests = &request, .count = 1, .decisions = &decision};

    while (line.data && request.attribute_count < COUNT_OF(attributes)) {
        struct text value = text_cut(&line, '&'), name = text_cut(&value, '=');

        attributes[request.attribute_count++] = (struct attribute){name, value};
    }
    SUCCEEDS(engine_decide(pool->context, &batch, rig_now, &err));
}

/* Returns the reply, to free. */
static char *call(struct pool *pool, struct text method, struct text target, struct text body)
{
    AUTO_FREE char *head = xasprintf("%.*s %.*s HTTP/1.0\r\nAuthorization: Bearer t\r\n"
                                     "Content-Length: %zu\r\n\r\n",
                                     TEXT_ARGS(method), TEXT_ARGS(target), body.length);
    struct buffer reply = {0};
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);

    AUTO_CLOSE int client = ends[0];
    REQUIRE(write(client, head, strlen(head)) == (ssize_t)strlen(head));
    REQUIRE(write(client, body.data ?: "", body.length) == (ssize_t)body.length);
    connection_open(pool, ends[1], &api_protocol, NULL);
    for (ssize_t length; (length = read(client, buffer_room(&reply, 4096), 4096)) != 0;) {
        if (length < 0 && errno != EAGAIN)
            break;
        if (length < 0)
            event_base_loop(pool->base, EVLOOP_ONCE);
        else
            reply.length += (size_t)length;
    }
    buffer_add(&reply, "", 1);
    return reply.data;
}

/* Whatever the call, the answer is JSON, and is no failure. A refusal has changed nothing. */
static void ask(struct pool *pool, struct text line)
{
    struct text method = text_cut(&line, ' ');

    if (!line.data) {
        decide(pool, method);
        return;
    }
    if (text_equal(method, TEXT("SPOOL"))) {
        AUTO_FREE char *spool = xasprintf("rateweir meter spool 1\n%.*s", TEXT_ARGS(line));

        rig_write("state/meter-1.spool", text_of(spool));
        return;
    }

    struct text target = text_cut(&line, ' ');
    uint64_t before = fingerprint(pool->engine);
    AUTO_FREE char *reply = call(pool, method, target, line);
    const char *body = strstr(reply, "\r\n\r\n");
    REQUIRE(body && (reply[9] == '2' || reply[9] == '4'));

    AUTO_JSON *answer = json_loads(body, 0, NULL);
    REQUIRE(json_is_object(answer) || text_equal(text_trim(method), TEXT("HEAD")));
    REQUIRE(reply[9] == '2' || before == fingerprint(pool->engine));
}

void fuzz(struct text input)
{
    AUTO_FREE char *socket = rig_path("control"), *pins = rig_path("pins");
    AUTO_FREE char *state = rig_path("state"), *policy = rig_path("policy.yaml");
    struct paths paths = {.socket = socket, .pin_dir = pins, .state_dir = state};
    struct event_base *base = must(event_base_new());
    CLEANUP(process_end) struct process process = {.daemon = {.base = base, .paths = &paths}};
    struct daemon *daemon = &process.daemon;

    for (size_t i = 0; i < COUNT_OF(process.signals); i++)
        process.signals[i] = must(evtimer_new(base, NULL, NULL));
    rig_remove("state");
    rig_write("token", TEXT("t"));
    rig_write("customers.csv",
              TEXT("api_key,user,org,tier\nk,alice,acme,basic\n,,hooli,premium\n"));
    rig_write("policy.yaml", text_of(policy_text));
    MUST_SUCCEED(worker_new(base, &daemon->worker, &err));
    MUST_SUCCEED(frontend_new(base, &daemon->frontend, &err));
    daemon->changes = changes_new(daemon, false);
    MUST_SUCCEED(changes_start(daemon->changes, policy, (struct safeguards){0}, &err));

    struct pool *pool = pool_new(base, daemon->engine);
    pool_read_clock(pool);
    while (input.data)
        ask(pool, text_cut(&input, '\n'));
    connections_drain(pool, 0);
    pool_free(pool);
}
