#include "store/redis/ticket_keys.h"

#include <stdlib.h>

#include "store/claims.h"

/* Bounds how long daemons sign with different keys after Redis has lost one. */
#define OFFER_INTERVAL (5 * SECOND)

/* The script passes numbers of this size on unchanged. */
#define WORD_MASK ((1ULL << 50) - 1)

void ticket_keys_init(struct ticket_keys *keys, struct batcher *batcher)
{
    *keys = (struct ticket_keys){.batcher = batcher};
    for (struct ticket_key *key = keys->of_tag; key < keys->of_tag + HASH_TAG_COUNT; key++) {
        arc4random_buf(key->current, sizeof key->current);
        key->previous[0] = key->current[0] &= WORD_MASK;
        key->previous[1] = key->current[1] &= WORD_MASK;
    }
}

struct operation *ticket_keys_offer(const struct ticket_keys *keys, uint64_t id)
{
    const struct ticket_key *key = &keys->of_tag[hash_tag_of(id)];

    return operation_of(id_with_hash_tag(0, id),
                        (struct item_params){.allowance.capacity = key->current[0],
                                             .cost = key->current[1],
                                             .opcode = OP_SHARE_KEY});
}

void ticket_keys_take(void *context, struct operation *offer)
{
    struct ticket_keys *keys = context;
    struct ticket_key *key = &keys->of_tag[hash_tag_of(offer->items[0].id)];
    const struct usage_record *record = &offer->items[0].before;
    uint64_t words[2] = {(uint64_t)record->amount, (uint64_t)record->extra};

    if (offer->state != OPERATION_ANSWERED || record->state != RECORD_PRESENT) {
        key->offer_at = 0;
    } else {
        if (memcmp(words, key->current, sizeof words) != 0)
            memcpy(key->previous, key->current, sizeof words);
        memcpy(key->current, words, sizeof words);
        key->is_from_redis = keys->are_in_use = true;
    }
    operation_free(offer);
}

void ticket_keys_refresh(struct ticket_keys *keys, uint64_t id, nanos now)
{
    struct ticket_key *key = &keys->of_tag[hash_tag_of(id)];

    keys->are_in_use = true;
    if (now < key->offer_at || !batcher_can_reach(keys->batcher, id))
        return;
    key->offer_at = now + OFFER_INTERVAL;
    batcher_submit(keys->batcher, ticket_keys_offer(keys, id), ticket_keys_take, keys);
}

void ticket_keys_fetch_rest(struct ticket_keys *keys, nanos now)
{
    if (!keys->are_in_use || now < keys->fetch_at)
        return;
    keys->fetch_at = now + OFFER_INTERVAL;
    for (uint64_t tag = 0; tag < HASH_TAG_COUNT; tag++)
        if (!keys->of_tag[tag].is_from_redis)
            ticket_keys_refresh(keys, tag << HASH_TAG_SHIFT, now);
}

void ticket_keys_mark_lost(struct ticket_keys *keys)
{
    keys->fetch_at = 0;
    for (struct ticket_key *key = keys->of_tag; key < keys->of_tag + HASH_TAG_COUNT; key++) {
        key->is_from_redis = false;
        key->offer_at = 0;
    }
}

json_t *ticket_keys_export(const struct ticket_keys *keys)
{
    json_t *list = json_array();

    for (const struct ticket_key *key = keys->of_tag; key < keys->of_tag + HASH_TAG_COUNT; key++)
        json_array_append_new(list,
                              json_pack("[IIIIb]", (json_int_t)key->current[0],
                                        (json_int_t)key->current[1], (json_int_t)key->previous[0],
                                        (json_int_t)key->previous[1], key->is_from_redis));
    return list;
}

void ticket_keys_import(struct ticket_keys *keys, const json_t *list)
{
    for (size_t tag = 0; tag < HASH_TAG_COUNT; tag++) {
        json_int_t words[4];
        int is_from_redis;

        if (json_unpack(json_array_get(list, tag), "[IIIIb]", &words[0], &words[1], &words[2],
                        &words[3], &is_from_redis) < 0)
            return;
        keys->of_tag[tag] = (struct ticket_key){.current = {words[0], words[1]},
                                                .previous = {words[2], words[3]},
                                                .is_from_redis = is_from_redis};
        keys->are_in_use |= is_from_redis;
    }
}

void ticket_keys_save(const struct ticket_keys *keys, struct buffer *bytes)
{
    for (const struct ticket_key *key = keys->of_tag; key < keys->of_tag + HASH_TAG_COUNT; key++) {
        buffer_add(bytes, key->current, sizeof key->current);
        buffer_add(bytes, key->previous, sizeof key->previous);
    }
}

/* None counts as Redis's, which may have changed its keys since. */
bool ticket_keys_load(struct ticket_keys *keys, struct text *bytes)
{
    size_t size = sizeof keys->of_tag->current;

    if (bytes->length < 2 * size * HASH_TAG_COUNT)
        return false;
    for (struct ticket_key *key = keys->of_tag; key < keys->of_tag + HASH_TAG_COUNT; key++) {
        memcpy(key->current, bytes->data, size);
        memcpy(key->previous, bytes->data + size, size);
        *bytes = (struct text){bytes->data + 2 * size, bytes->length - 2 * size};
    }
    keys->are_in_use = true;
    return true;
}

uint64_t ticket_keys_sign(const struct ticket_keys *keys, uint64_t id, struct text bytes)
{
    return claims_sign(bytes, (const unsigned char *)keys->of_tag[hash_tag_of(id)].current);
}

bool ticket_keys_verify(const struct ticket_keys *keys, const struct settlement *settlement)
{
    uint64_t id = settlement->adjustments[0].id;
    const unsigned char *previous = (const unsigned char *)keys->of_tag[hash_tag_of(id)].previous;

    return ticket_keys_sign(keys, id, settlement->bytes) == settlement->signature ||
           claims_sign(settlement->bytes, previous) == settlement->signature;
}
