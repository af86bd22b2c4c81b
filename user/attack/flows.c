#include "attack/flows.h"

#include <netinet/tcp.h>

#include "base/hash.h"
#include "base/memory.h"

/* A transfer has so many samples and packets in the window. More than a few at once, with no socket
 * to vouch for them, could as well be a botnet. */
enum { TRANSFER_SAMPLES = 4, TRANSFER_PACKETS = 200, MOST_TRANSFERS = 32 };
enum { LARGE_PACKET = 1000 };
/* How far a connection's numbers move between two samples. Random ones are within it once in 128.
 */
enum { SEQUENCE_REACH = 1 << 24 };

struct flow {
    uint64_t key;
    const struct observation *first, *latest;
    uint64_t samples, packets, refused;
    uint64_t pairs, advances; /* of consecutive samples; those of which the second moves on */
};

struct flow_set {
    struct flow *flows;
    size_t count;
    uint32_t *slots; /* open addressing: a flow's index, plus one */
    size_t slot_mask;
    struct flow **of; /* for each observation */
};

static void flow_set_clear(struct flow_set *set)
{
    free(set->flows);
    free(set->slots);
    free(set->of);
}

uint64_t source_hash(const struct sample *sample, uint64_t seed)
{
    return hash_join(hash_join(seed, sample->source.high), sample->source.low);
}

static bool is_tcp(const struct observation *observation)
{
    return observation->values.service < SERVICE_UDP;
}

static bool has_flag(const struct observation *observation, unsigned flag)
{
    return observation->values.numbers[FIELD_TCP_FLAGS] & flag;
}

static bool is_near(uint32_t a, uint32_t b)
{
    return a - b + SEQUENCE_REACH < 2 * SEQUENCE_REACH;
}

/* A flood repeats itself, or draws its numbers at random. */
static bool advances(const struct observation *from, const struct observation *to)
{
    if (!is_tcp(to))
        return to->sample.is_fragment ||
               memcmp(&from->values.payload, &to->values.payload, LEADING_BYTES) != 0;
    if (!is_near(from->sequence, to->sequence))
        return false;
    if (!has_flag(from, TH_ACK) || !has_flag(to, TH_ACK))
        return from->sequence != to->sequence;
    return is_near(from->acknowledgement, to->acknowledgement) &&
           (from->sequence != to->sequence || from->acknowledgement != to->acknowledgement ||
            from->values.numbers[FIELD_LENGTH] != to->values.numbers[FIELD_LENGTH]);
}

static struct flow *find_flow(struct flow_set *set, uint64_t key)
{
    size_t slot = key & set->slot_mask;

    while (set->slots[slot] && set->flows[set->slots[slot] - 1].key != key)
        slot = (slot + 1) & set->slot_mask;
    if (!set->slots[slot]) {
        set->flows[set->count] = (struct flow){.key = key};
        set->slots[slot] = (uint32_t)++set->count;
    }
    return &set->flows[set->slots[slot] - 1];
}

static void add_to_flow(struct flow *flow, const struct observation *observation)
{
    if (flow->latest && !(has_flag(flow->latest, TH_SYN) && has_flag(observation, TH_SYN))) {
        flow->pairs++;
        flow->advances += advances(flow->latest, observation);
    }
    flow->first = flow->first ?: observation;
    flow->latest = observation;
    flow->samples++;
    flow->packets += observation->sample.weight;
    flow->refused += is_refused(observation) ? observation->sample.weight : 0;
}

/* By source and, `with_ports`, by those too. A SYN goes with the rest of its connection. */
static struct flow_set group(const struct observations *window, uint64_t seed, bool with_ports)
{
    size_t slots = 2;

    while (slots < 2 * window->count)
        slots *= 2;

    struct flow_set set = {.flows = xreallocarray(NULL, window->count + 1, sizeof *set.flows),
                           .slots = xcalloc(slots, sizeof *set.slots),
                           .slot_mask = slots - 1,
                           .of = xcalloc(window->count + 1, sizeof(struct flow *))};
    for (size_t i = 0; i < window->count; i++) {
        const struct observation *observation = window->items[i];
        const struct header_values *values = &observation->values;
        uint64_t service = is_tcp(observation) ? values->service % NUMBER_RANGE : values->service;
        uint64_t rest = with_ports ? service << 16 | values->numbers[FIELD_SOURCE_PORT]
                                   : kind_of(values->service);

        set.of[i] = find_flow(&set, hash_join(source_hash(&observation->sample, seed), rest));
        add_to_flow(set.of[i], observation);
    }
    return set;
}

static bool is_heavy(const struct flow *flow)
{
    return flow->samples >= TRANSFER_SAMPLES && flow->packets >= TRANSFER_PACKETS;
}

static bool moves_on(const struct flow *flow)
{
    return flow->advances && 2 * flow->advances >= flow->pairs;
}

/* A real sender slows down when half of its packets are lost. */
static bool backs_off(const struct flow *flow)
{
    return 2 * flow->refused < flow->packets;
}

/* Of other than TCP: a tunnel, a stream or a download. */
static bool is_transfer(const struct flow *flow)
{
    const struct sample *sample = &flow->latest->sample;
    enum traffic_kind kind = kind_of(sample->service);

    return (kind == KIND_UDP || kind == KIND_OTHER || kind == KIND_FRAGMENT) && is_heavy(flow) &&
           backs_off(flow) &&
           (moves_on(flow) || (sample->socket != SOCKET_NONE && sample->bytes >= LARGE_PACKET));
}

static enum role role_in(const struct flow *flow, const struct observation *observation,
                         bool has_few_transfers)
{
    if (observation->sample.socket == SOCKET_CONNECTED ||
        (kind_of(observation->values.service) == KIND_TCP && moves_on(flow) && backs_off(flow)))
        return is_heavy(flow) ? ROLE_TRANSFER : ROLE_CONNECTED;
    return has_few_transfers && is_transfer(flow) ? ROLE_TRANSFER : ROLE_SUSPECT;
}

void flows_examine(const struct observations *window, uint64_t seed)
{
    CLEANUP(flow_set_clear) struct flow_set flows = group(window, seed, true);
    CLEANUP(flow_set_clear) struct flow_set sources = group(window, seed, false);
    size_t transfers = 0;

    for (size_t i = 0; i < flows.count; i++)
        transfers += is_transfer(&flows.flows[i]);
    for (size_t i = 0; i < window->count; i++) {
        struct observation *observation = window->items[i];
        const struct flow *flow = is_tcp(observation) ? flows.of[i] : sources.of[i];
        bool is_pair = flow->samples == 2 && (!is_tcp(observation) || moves_on(flow));

        observation->role = role_in(flows.of[i], observation, transfers <= MOST_TRANSFERS);
        observation->is_stranger = !flow->first->is_familiar;
        observation->is_alone = flow->samples == 1;
        observation->partner_weight = is_pair ? flow->packets - observation->sample.weight : 0;
    }
}
