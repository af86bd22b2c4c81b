#include "watch/packets.h"

#include "base/hash.h"
#include "packet/counters.h"
#include "packet/samples.h"
#include "packet/status.h"
#include "packet/wire.h"
#include "watch/attacks.h"
#include "watch/offences.h"

enum list { LIST_SOURCES = LEVEL_SOURCE, LIST_NETWORKS = LEVEL_NETWORK, LIST_PORTS, LISTS };

static const char *const list_names[LISTS] = {"sources", "networks", "ports"};

struct packet_watch {
    enum watch_purpose purpose;
    const struct filter *filter;
    struct sampler *sampler;
    const struct packet_rule *rules[ALL_SLOTS]; /* by slot */
    struct heavy *lists[LISTS];
    struct offences *offences;
    struct attack_watch *attacks; /* or NULL */
    nanos now;                    /* of the drain under way */
};

struct packet_watch *packet_watch_new(enum watch_purpose purpose, nanos now)
{
    struct packet_watch *watch = xcalloc(1, sizeof *watch);

    watch->purpose = purpose;
    for (enum list list = 0; list < LISTS; list++)
        watch->lists[list] = heavy_new(SECOND, now);
    watch->offences = offences_new("packets", now);
    return watch;
}

void packet_watch_feed(struct packet_watch *watch, struct attack_watch *attacks)
{
    watch->attacks = attacks;
}

void packet_watch_free(struct packet_watch *watch)
{
    if (watch->sampler)
        sampler_free(watch->sampler);
    for (enum list list = 0; list < LISTS; list++)
        heavy_free(watch->lists[list]);
    offences_free(watch->offences);
    free(watch);
}

static struct words source_words(ip_address source, const unsigned lengths[FAMILIES])
{
    return prefix_words(prefix_by_family(source, lengths));
}

static struct words port_words(const struct seen_packet *packet)
{
    const char *name = protocol_name(packet->protocol);

    if (!packet->is_ip)
        return words_printf("(other frames)");
    if (!name)
        return words_printf("protocol %u", packet->protocol);
    return words_printf(packet->port < 0 ? "%s" : "%s/%d", name, packet->port);
}

/* Whoever shares the bucket that ran out: a forged flood is one offender, not millions. */
static struct words offender_words(const struct packet_rule *rule, const struct seen_packet *packet)
{
    enum level level = packet->reason == REASON_PER_NETWORK ? LEVEL_NETWORK : LEVEL_SOURCE;

    if (packet->reason == REASON_NEW_SOURCES)
        return words_printf("(new sources)");
    if (packet->reason == REASON_TOTAL)
        return words_printf("(all sources)");
    if (!packet->is_ip)
        return port_words(packet);
    return source_words(packet->source, rule ? rule->prefixes[level] : default_prefixes[level]);
}

static const struct heavy_observation *named(struct heavy_observation *observation,
                                             struct words name, uint64_t kind)
{
    observation->name = name;
    observation->id = hash_text(text_of(name.text), kind);
    return observation;
}

static void on_packet(void *context, const struct seen_packet *packet)
{
    struct packet_watch *watch = context;
    struct words rule = words_printf(packet->slot < BUILTIN_SLOTS ? "(%s)" : "%s",
                                     slot_name(&watch->filter->maps, packet->slot));
    bool is_refused = packet->reason != REASON_PASSED && watch->purpose == WATCH_LIMITS;
    struct heavy_observation observation = {
        .weight = packet->weight,
        .bytes = (uint64_t)packet->weight * packet->bytes,
        .rule = watch->purpose == WATCH_LIMITS ? rule.text : "",
        .reason = is_refused ? reason_names[packet->reason] : NULL,
        .dry_run = !packet->dropped,
    };

    if (watch->attacks)
        attack_watch_add(watch->attacks, packet->sample);
    /* The lists join all rules, so they cannot follow one rule's `prefixes`. */
    for (size_t level = 0; level < KEYED_LEVELS && packet->is_ip; level++)
        heavy_add(watch->lists[level],
                  named(&observation, source_words(packet->source, default_prefixes[level]), 0),
                  watch->now);
    heavy_add(watch->lists[LIST_PORTS], named(&observation, port_words(packet), 0), watch->now);
    if (observation.reason)
        offences_add(
            watch->offences,
            named(&observation, offender_words(watch->rules[packet->slot], packet), packet->slot),
            packet->reason != REASON_ACTION, watch->now);
}

void packet_watch_read(struct packet_watch *watch, nanos now)
{
    watch->now = now;
    if (watch->sampler)
        sampler_drain(watch->sampler);
    offences_tick(watch->offences, now);
}

int packet_watch_follow(struct packet_watch *watch, const struct filter *filter, nanos now,
                        struct error *err)
{
    packet_watch_read(watch, now);
    if (watch->sampler)
        sampler_free(TAKE(watch->sampler));
    memset(watch->rules, 0, sizeof watch->rules);
    watch->filter = filter;
    if (!filter)
        return 0;
    for (size_t i = 0; i < filter->policy->packets.rule_count; i++)
        watch->rules[filter->rules[i].slot] = &filter->policy->packets.rules[i];
    return sampler_new(&filter->maps, on_packet, watch, &watch->sampler, err);
}

void packet_watch_report(struct packet_watch *watch, size_t most, json_t *report, nanos now)
{
    offences_report(watch->offences, report, now);
    if (!watch->filter)
        return;
    json_object_set_new(report, "total", heavy_total_json(watch->lists[LIST_PORTS], now));
    packet_defence_json(watch->filter, report);
    for (enum list list = 0; list < LISTS; list++)
        json_object_set_new(report, list_names[list], heavy_json(watch->lists[list], most, now));
}
