#include "packet/auto_total.h"

#include <math.h>
#include <netinet/in.h>
#include <search.h>
#include <sys/param.h>

#include "base/bitmap.h"
#include "base/log.h"
#include "bucket.h"
#include "packet/backlog.h"
#include "packet/buckets.h"
#include "packet/counters.h"
#include "packet/local_addresses.h"
#include "packet/rate_control.h"

/* A limit outlasts a daemon that is held up or restarted, but not by long. */
#define LIMIT_LASTS (3 * SECOND)
/* While no packet comes, there is nobody whom a late look would harm. */
#define IDLE_AFTER (5 * SECOND)
#define IDLE_INTERVAL (100 * MILLISECOND)
/* A full queue that stays exactly as it is has no reader, and no limit would help it. */
#define STUCK_AFTER SECOND
/* Looking at a host's thousands of sockets takes at most this part of a processor. */
enum { LOOKING_PART = 25 };

/* The bucket is as short as the tick clock allows, since a socket's queue is short too. */
enum { BAND_TICKS = 4, BAND_PACKETS = 8 };

static const char *const symptom_words[SYMPTOMS] = {
    [SYMPTOM_QUEUE] = "the server's queue was filling up",
    [SYMPTOM_DROPS] = "the server's queue was overflowing"};

struct watched_socket {
    uint64_t id; /* first, so that an id can stand as the key */
    uint32_t queued, drops;
    nanos changed;
};

/* For one of the kernel's limits. Of ports that share it, the first to fall behind has it. */
struct port {
    uint32_t service;
    size_t rule;
    struct server_load load;
    struct rate_control control;
    uint64_t last_refusal;
    struct log_throttle complaints;
};

struct auto_total {
    int diag;
    void *sockets, *last_sockets; /* trees, of this look and of the one before */
    struct port ports[AUTO_LIMITS];
    uint64_t passed[SLOTS];
    double rates[MAX_RULES], usual_rates[MAX_RULES];
    nanos now, last_packet;
    struct log_throttle complaints;
    const struct filter *filter; /* during an update */
};

struct auto_total *auto_total_new(void)
{
    struct auto_total *total = xcalloc(1, sizeof *total);

    total->diag = -1;
    return total;
}

void auto_total_free(struct auto_total *total)
{
    close_cleanup(&total->diag);
    tdestroy(total->sockets, free);
    free(total);
}

static bool is_automatic(const struct filter *filter, size_t rule)
{
    return filter->rules[rule].levels & 1 << LEVEL_AUTO;
}

/* The first such rule that has the service; -1 if none has. */
static int rule_of(const struct filter *filter, uint32_t service)
{
    const struct packet_policy *policy = &filter->policy->packets;

    for (size_t i = 0; i < policy->rule_count; i++)
        if (is_automatic(filter, i) && bitmap_has(policy->rules[i].match.services, service))
            return (int)i;
    return -1;
}

static int compare_ids(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Remembers the socket for the next look, and returns it as it was at the last. */
static struct watched_socket remember(struct auto_total *total, const struct socket_backlog *socket)
{
    struct watched_socket **known = tfind(&socket->id, &total->last_sockets, compare_ids);
    struct watched_socket *next = xcalloc(1, sizeof *next);

    *next = (struct watched_socket){socket->id, socket->queued, socket->drops, total->now};
    if (known && (*known)->queued == socket->queued)
        next->changed = (*known)->changed;

    struct watched_socket before = {.drops = known ? (*known)->drops : socket->drops,
                                    .changed = next->changed};
    if (*(void **)must(tsearch(next, &total->sockets, compare_ids)) != next)
        free(next);
    return before;
}

static void add_load(struct auto_total *total, size_t rule, uint32_t service, double fill,
                     bool dropped)
{
    struct port *port = &total->ports[auto_limit_index(service)];

    if (port->service != service) {
        if (port->control.rate || (port->service && fill <= port->load.fill))
            return;
        /* A container's port is first seen when it overflows. */
        *port = (struct port){.service = service, .control.usual = total->usual_rates[rule]};
    }
    port->rule = rule;
    port->load.fill = fmax(port->load.fill, fill);
    port->load.dropped |= dropped;
}

static void on_socket(void *context, const struct socket_backlog *socket)
{
    struct auto_total *total = context;
    int rule = rule_of(total->filter, socket->service);

    /* No limit on an interface would help a server that only this host can reach. */
    if (rule < 0 || socket->is_on_loopback)
        return;

    struct watched_socket before = remember(total, socket);
    if (!socket->queued || total->now - before.changed <= STUCK_AFTER)
        add_load(total, (size_t)rule, socket->service,
                 fmin((double)socket->queued / MAX(socket->room, 1), 1),
                 socket->drops != before.drops);
}

/* Only a container's counts, and only if the datagram came through the rule: any container may
 * have a socket with the same port number. */
static void on_overflow(void *context, unsigned port, ip_address source, ip_address destination)
{
    struct auto_total *total = context;
    const struct filter *filter = total->filter;
    int rule = rule_of(filter, SERVICE_UDP + port);

    if (rule >= 0 && !local_addresses_have(&filter->local_addresses, destination) &&
        bucket_read(&filter->maps, &filter->rules[rule], LEVEL_SOURCE, source, total->now).standing)
        add_load(total, (size_t)rule, SERVICE_UDP + port, 1, true);
}

static struct words port_words(uint32_t service)
{
    return words_printf("%s port %u", service < SERVICE_UDP ? "tcp" : "udp",
                        service % NUMBER_RANGE);
}

/* The program may be reading it meanwhile; any mixture of two limits is as good as either. */
void auto_limit_set(struct auto_limit *limit, uint32_t service, double rate, uint64_t tick,
                    nanos now)
{
    uint64_t step = (uint64_t)ceil((double)SECOND / rate);
    uint64_t band = MAX(BAND_TICKS * tick, BAND_PACKETS * step);
    union entry_head head = {.hash = service, .standing = PRIORITY_PROVEN_CONNECTION, .over = true};

    /* The debt shrinks with the bands, or it would refuse everyone until it had run down. */
    __u64 *full_at = &limit->bucket.entries[0].full_at, old_band = limit->limit.packets.band;
    if (band < old_band)
        __atomic_fetch_sub(
            full_at, debt_at(READ_ONCE(*full_at), (uint64_t)now) * (old_band - band) / old_band,
            __ATOMIC_RELAXED);
    WRITE_ONCE(limit->limit.packets.step, step);
    WRITE_ONCE(limit->limit.packets.band, band);
    WRITE_ONCE(limit->limit.packets.capacity,
               (PRIORITY_PROVEN_CONNECTION + 1) * band + tick + step);
    WRITE_ONCE(limit->bucket.entries[0].head, head.word);
    WRITE_ONCE(limit->service, service);
    __atomic_store_n(&limit->until, (uint64_t)(now + LIMIT_LASTS), __ATOMIC_RELEASE);
}

static void steer(const struct auto_total *total, struct port *port, struct auto_limit *limit)
{
    uint64_t last_refusal = READ_ONCE(limit->last_refusal);
    bool was_limited = port->control.rate;

    /* What an earlier daemon had found. */
    if (!port->control.looks && limit->service == port->service &&
        limit->until > (uint64_t)total->now)
        rate_control_resume(&port->control, (double)SECOND / (double)limit->limit.packets.step,
                            total->now);
    port->load.refused = EXCHANGE(port->last_refusal, last_refusal) != last_refusal;
    port->load.passed = total->rates[port->rule];
    rate_control_update(&port->control, EXCHANGE(port->load, (struct server_load){0}), total->now);
    if (port->control.rate) {
        limit->slot = total->filter->rules[port->rule].slot;
        limit->symptom = port->control.symptom;
        auto_limit_set(limit, port->service, port->control.rate, total->filter->maps.slots.tick,
                       total->now);
    } else if (was_limited) {
        WRITE_ONCE(limit->until, 0);
    }
    if (port->control.rate && !was_limited &&
        log_throttle_pass(&port->complaints, total->now, MINUTE))
        log_warning("limiting %s to what its server can take: %s", port_words(port->service).text,
                    symptom_words[port->control.symptom]);
}

static int look(struct auto_total *total, bool tcp, bool udp, struct error *err)
{
    if (total->diag < 0)
        TRY(total->diag = backlog_open(err));
    if (udp)
        TRY(backlog_read(total->diag, IPPROTO_UDP, on_socket, total, err));
    return tcp ? backlog_read(total->diag, IPPROTO_TCP, on_socket, total, err) : 0;
}

static void look_and_steer(struct auto_total *total, bool tcp, bool udp)
{
    struct filter_state *state = maps_state(&total->filter->maps);
    struct error err;

    total->last_sockets = TAKE(total->sockets);
    if (look(total, tcp, udp, &err) < 0) {
        fd_close(&total->diag);
        if (log_throttle_pass(&total->complaints, total->now, HOUR))
            log_error("`total: auto` limits nothing: %s", err.text);
    }
    tdestroy(TAKE(total->last_sockets), free);
    for (size_t i = 0; i < AUTO_LIMITS; i++)
        if (total->ports[i].service)
            steer(total, &total->ports[i], &state->auto_limits[i]);
}

bool auto_total_needs_overflows(const struct packet_policy *policy)
{
    for (size_t i = 0; i < policy->rule_count; i++)
        if (policy->rules[i].is_automatic && packet_match_has_udp(&policy->rules[i].match))
            return true;
    return false;
}

nanos auto_total_update(struct auto_total *total, const struct filter *filter,
                        struct overflows *overflows, nanos now)
{
    const struct packet_policy *policy = &filter->policy->packets;
    double elapsed = seconds_of(now - EXCHANGE(total->now, now));
    bool any = false, tcp = false, udp = false;

    total->filter = filter;
    for (size_t i = 0; i < policy->rule_count; i++) {
        if (!is_automatic(filter, i))
            continue;

        uint32_t slot = filter->rules[i].slot;
        uint64_t passed = counters_read(&filter->maps, slot).tallies[REASON_PASSED].packets;
        uint64_t before = EXCHANGE(total->passed[slot], passed);

        any = true;
        total->rates[i] = passed > before ? (double)(passed - before) / elapsed : 0;
        total->usual_rates[i] = rate_control_usual(total->usual_rates[i], total->rates[i]);
        total->last_packet = passed != before ? now : total->last_packet;
        tcp |= packet_match_has_syns(&policy->rules[i].match);
        udp |= packet_match_has_udp(&policy->rules[i].match);
    }
    if (!any || now - total->last_packet > IDLE_AFTER)
        return any ? IDLE_INTERVAL : 0;

    nanos started = clock_read(CLOCK_THREAD_CPUTIME_ID);
    if (overflows)
        overflows_read(overflows, on_overflow, total);
    look_and_steer(total, tcp, udp);
    return MAX(RATE_CONTROL_INTERVAL,
               LOOKING_PART * (clock_read(CLOCK_THREAD_CPUTIME_ID) - started));
}

json_t *auto_total_json(const struct filter_maps *maps, uint32_t slot, nanos now)
{
    json_t *limits = json_array();

    for (size_t i = 0; i < AUTO_LIMITS; i++) {
        const struct auto_limit *limit = &maps_state(maps)->auto_limits[i];

        if (limit->until > (uint64_t)now && limit->slot == slot)
            json_array_append_new(limits,
                                  json_pack("{ss si sI ss}", "protocol",
                                            limit->service < SERVICE_UDP ? "tcp" : "udp", "port",
                                            limit->service % NUMBER_RANGE, "rate",
                                            (json_int_t)(SECOND / limit->limit.packets.step),
                                            "reason", symptom_words[limit->symptom % SYMPTOMS]));
    }
    return limits;
}

struct words auto_limit_words(const json_t *limit)
{
    return words_printf("%s port %u is held to %s/s; %s", json_text_at(limit, "protocol"),
                        (unsigned)json_count_at(limit, "port"),
                        count_words(json_count_at(limit, "rate")).text,
                        json_text_at(limit, "reason"));
}
