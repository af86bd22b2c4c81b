/* Watches packets and requests, for `top`, the admin listener and the log. */
#include "base/log.h"
#include "daemon/ban_search.h"
#include "daemon/part.h"
#include "packet/samples.h"
#include "serve/http/reports.h"
#include "watch/attacks.h"
#include "watch/health.h"
#include "watch/heavy.h"
#include "watch/history.h"
#include "watch/metrics.h"
#include "watch/packets.h"
#include "watch/requests.h"

enum {
    DASHBOARD_ROWS = 2,
    DASHBOARD_ATTACKS = 10,
};

static struct {
    struct request_watch *requests;
    struct packet_watch *packets;
    struct attack_watch *attacks;
    struct history *history;
    struct event *tick, *drain;
} watch;

static void report(size_t rows, json_t *result)
{
    nanos now = clock_monotonic();

    packet_watch_report(watch.packets, rows, result, now);
    request_watch_report(watch.requests, rows, result, now);
}

static json_t *dashboard(struct daemon *daemon, const json_t *status, const char *search)
{
    /* The rest of the status has paths and addresses that a viewer has no use for. */
    static const char *const shown[] = {"version",  "dry_run", "interfaces", "packets",   "builtin",
                                        "requests", "table",   "bans",       "decisions", "tickets",
                                        "digest",   "reloads", "reverts_in", "reverted"};
    json_t *result =
        json_pack("{so so}", "health", health_json(status), "history", history_json(watch.history));

    for (size_t i = 0; i < COUNT_OF(shown); i++)
        json_object_set(result, shown[i], json_object_get(status, shown[i]) ?: json_null());
    json_object_set_new(result, "attacks", attack_watch_latest(watch.attacks, DASHBOARD_ATTACKS));
    json_object_del(json_object_get(result, "reloads"), "last_refusal");
    json_set_seconds(result, "now", clock_wall());
    ban_search(daemon->engine, search, result);
    report(DASHBOARD_ROWS, result);
    return result;
}

static bool write_report(enum report which, const char *search, struct buffer *body, void *context)
{
    struct daemon *daemon = context;
    AUTO_JSON *status = daemon_status(daemon);

    if (which == REPORT_METRICS) {
        metrics_write(body, status, daemon->engine);
        return true;
    }

    AUTO_JSON *json = which == REPORT_HEALTH      ? health_json(status)
                      : which == REPORT_READINESS ? readiness_json(status)
                                                  : dashboard(daemon, status, search);
    AUTO_FREE char *text = must(json_dumps(json, JSON_COMPACT | JSON_STYLE));
    buffer_add_string(body, text);
    return strcmp(json_text_at(json, "status"), "failing") != 0;
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct daemon *daemon = context;
    nanos now = clock_monotonic();

    request_watch_tick(watch.requests, now);
    history_record(watch.history, daemon->engine, daemon->filter, now);
}

static void on_drain(evutil_socket_t fd, short what, void *context)
{
    nanos now = clock_monotonic();

    packet_watch_read(watch.packets, now);
    attack_watch_tick(watch.attacks, now);
}

static void follow_filter(struct daemon *daemon)
{
    struct error err;

    if (packet_watch_follow(watch.packets, daemon->filter, clock_monotonic(), &err) < 0)
        log_error("%s; `rateweir top` will show no packets, and no attack will be seen", err.text);
    attack_watch_follow(watch.attacks, daemon->filter, clock_monotonic());
}

static void start(struct daemon *daemon)
{
    nanos now = clock_monotonic();

    watch.requests = request_watch_new(daemon->engine, now);
    watch.history = history_new(daemon->engine, daemon->filter, now);
    watch.packets = packet_watch_new(WATCH_LIMITS, now);
    watch.attacks = attack_watch_new(daemon->base, daemon->worker, daemon->paths->state_dir,
                                     daemon->paths->socket);
    packet_watch_feed(watch.packets, watch.attacks);
    watch.tick = daemon_every(daemon, SECOND, on_tick, daemon);
    watch.drain = daemon_every(daemon, SAMPLE_INTERVAL, on_drain, daemon);
    daemon->filter_changed = follow_filter;
    follow_filter(daemon);
    reports_use(write_report, daemon);
}

static void commit(struct daemon *daemon, struct policy *next, void *staged)
{
    if (!watch.tick)
        start(daemon);
    attack_watch_configure(watch.attacks, next);
}

static void stop(struct daemon *daemon, bool interrupted)
{
    daemon->filter_changed = NULL;
    event_free(TAKE(watch.tick));
    event_free(TAKE(watch.drain));
    packet_watch_free(TAKE(watch.packets));
    attack_watch_free(TAKE(watch.attacks));
    history_free(TAKE(watch.history));
    request_watch_free(TAKE(watch.requests));
}

static bool suspend(struct daemon *daemon)
{
    return attack_watch_suspend(watch.attacks);
}

static void resume(struct daemon *daemon)
{
    attack_watch_resume(watch.attacks);
}

static int on_status(struct daemon *daemon, struct call *call, struct error *err)
{
    request_watch_status(watch.requests, call->result);
    json_object_set_new(call->result, "attacks", attack_watch_status(watch.attacks));
    return 0;
}

static int on_attacks(struct daemon *daemon, struct call *call, struct error *err)
{
    json_object_set_new(call->result, "attacks", attack_watch_list(watch.attacks));
    return 0;
}

static int on_top(struct daemon *daemon, struct call *call, struct error *err)
{
    report(HEAVY_ROWS, call->result);
    return 0;
}

static const struct handler handlers[] = {
    {"status", on_status}, {"top", on_top}, {"attacks", on_attacks}, {0}};

const struct part watch_part = {
    .commit = commit, .stop = stop, .handlers = handlers, .suspend = suspend, .resume = resume};
