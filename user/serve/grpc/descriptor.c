#include "serve/grpc/descriptor.h"

#include <sys/param.h>

#include "base/hash.h"
#include "base/memory.h"

static bool has_attribute(const struct descriptor *descriptor, struct text name)
{
    for (size_t i = 0; i < descriptor->request.attribute_count; i++) {
        if (text_equal_folded(descriptor->attributes[i].name, name))
            return true;
    }
    return false;
}

/* A repeated key is numbered: generic_key, generic_key_2. No policy has a name too long for that.
 */
static void add_attribute(struct descriptor *descriptor, struct text key, struct text value)
{
    size_t next = descriptor->request.attribute_count;
    struct text name = key;

    for (int number = 2; has_attribute(descriptor, name); number++) {
        char *room = descriptor->names[next];

        if (snprintf(room, NAME_SIZE, "%.*s_%d", TEXT_ARGS(key), number) >= NAME_SIZE)
            return;
        name = text_of(room);
    }
    descriptor->attributes[descriptor->request.attribute_count++] = (struct attribute){name, value};
}

static void read_entries(struct descriptor *descriptor, const Descriptor *source)
{
    for (size_t i = 0; i < source->n_entries; i++) {
        struct text key = text_of(source->entries[i]->key);
        struct text value = text_of(source->entries[i]->value);

        if (text_equal(key, TEXT(TICKET_KEY)))
            descriptor->ticket = value;
        /* Envoy's status is 0 when the client has left without one. */
        else if (!(text_equal(key, TEXT("status")) && text_equal(value, TEXT("0"))))
            add_attribute(descriptor, text_equal(key, TEXT("remote_address")) ? TEXT("ip") : key,
                          value);
    }
}

static void digest_add(crypto_generichash_state *state, const char *string)
{
    crypto_generichash_update(state, (const uint8_t *)string, strlen(string) + 1);
}

/* Stands for the domain and the entries, and is the same in every daemon. */
static struct text digest_of(struct descriptor *descriptor, const char *domain,
                             const Descriptor *source)
{
    uint8_t bytes[crypto_generichash_BYTES_MIN];
    crypto_generichash_state state;

    crypto_generichash_init(&state, NULL, 0, sizeof bytes);
    digest_add(&state, domain);
    for (size_t i = 0; i < source->n_entries; i++) {
        digest_add(&state, source->entries[i]->key);
        digest_add(&state, source->entries[i]->value);
    }
    crypto_generichash_final(&state, bytes, sizeof bytes);
    return text_of(
        sodium_bin2hex(descriptor->digest, sizeof descriptor->digest, bytes, sizeof bytes));
}

/* A month and a year are as long as Envoy's own service takes them to be. */
static int read_limit(const LimitOverride *limit, struct text key, struct throttle *throttle,
                      struct error *err)
{
    static const nanos lengths[] = {
        [UNIT__SECOND] = SECOND, [UNIT__MINUTE] = MINUTE, [UNIT__HOUR] = HOUR,
        [UNIT__DAY] = DAY,       [UNIT__WEEK] = 7 * DAY,  [UNIT__MONTH] = 30 * DAY,
        [UNIT__YEAR] = 365 * DAY};
    nanos unit = (unsigned)limit->unit < COUNT_OF(lengths) ? lengths[limit->unit] : 0;
    nanos units = limit->unit_multiplier ? MAX(limit->unit_multiplier->value, 1) : 1;

    if (!unit || units > MAX_DURATION / unit)
        return fail(err, -EINVAL,
                    "a descriptor's limit needs a unit, and a period of up to 10 years");
    *throttle = (struct throttle){key, limit->requests_per_unit, limit->requests_per_unit,
                                  unit * units, .replaces_limits = true};
    return 0;
}

/* Envoy has no way to mark a report, but it sends one for each look with the same entries. */
static void find_mode(struct descriptor *descriptor, struct text digest, struct looks *looks,
                      nanos now)
{
    uint64_t id = hash_text(digest, 0) | 1;

    if (descriptor->request.cost == 0)
        descriptor->look = id;
    else if (looks_take(looks, id, now))
        descriptor->request.mode = REQUEST_REPORT;
}

int descriptor_read(struct descriptor *descriptor, const RateLimitRequest *message,
                    const Descriptor *source, struct looks *looks, nanos now, struct error *err)
{
    struct request *request = &descriptor->request;

    if (source->n_entries >= REQUEST_MAX_ATTRIBUTES)
        return fail(err, -EINVAL, "a descriptor has at most %d entries",
                    REQUEST_MAX_ATTRIBUTES - 1);
    descriptor->ticket = (struct text){0};
    descriptor->look = 0;
    *request = (struct request){
        .attributes = descriptor->attributes,
        .cost = source->hits_addend ? source->hits_addend->value : MAX(message->hits_addend, 1),
        .max_wait = 0, /* Envoy gives up after 20 ms, and has no way to delay a request */
        .mode = source->is_negative_hits ? REQUEST_REFUND : REQUEST_CHECK,
    };
    if (request->cost > REQUEST_MAX_COST)
        return request_fail_cost(err);
    read_entries(descriptor, source);
    if (descriptor->ticket.data) {
        char *end = format_integer(descriptor->cost, (int64_t)request->cost);

        if (source->hits_addend)
            add_attribute(descriptor, TEXT("cost"),
                          (struct text){descriptor->cost, end - descriptor->cost});
        return 0;
    }
    if (!has_attribute(descriptor, TEXT("domain")))
        add_attribute(descriptor, TEXT("domain"), text_of(message->domain));

    bool may_pair = !source->is_negative_hits && (source->hits_addend || message->hits_addend);
    if (!may_pair && !source->limit)
        return 0;

    struct text digest = digest_of(descriptor, message->domain, source);
    if (source->limit) {
        TRY(read_limit(source->limit, digest, &descriptor->throttle, err));
        request->throttle = &descriptor->throttle;
    }
    if (may_pair)
        find_mode(descriptor, digest, looks, now);
    return 0;
}
