#include "engine/key.h"

#include <sys/param.h>

#include "base/json.h"

#define ELLIPSIS "..."
/* For a key's words, so that its tag still fits. */
#define KEY_ROOM (sizeof(struct words) - sizeof " #3fa2")

static uint64_t hash_part(struct key_hasher *hasher, const struct key *key, int slot)
{
    return slot == SLOT_PATH && key->text.data
               ? key_hash_bytes(key->text.data, key->text.length, hasher->store)
               : key_hasher_part(hasher, &key->subject->values, slot);
}

/* Parts are hashed one by one, so they cannot run into each other. */
uint64_t key_hasher_run(struct key_hasher *hasher, const struct key *key)
{
    const struct request_limit *limit = key->limit;
    uint64_t parts[MAX_KEY_PARTS];

    if (limit->key_count <= 1)
        return limit->key_count ? hash_part(hasher, key, limit->key[0]) : 0;
    for (int i = 0; i < limit->key_count; i++)
        parts[i] = hash_part(hasher, key, limit->sorted_key[i]);
    return key_hash_bytes(parts, (size_t)limit->key_count * sizeof *parts, hasher->store);
}

uint64_t key_hash(const struct key *key, const struct store *store)
{
    return key->limit ? key_hasher_run(&(struct key_hasher){.store = store}, key)
                      : key_hash_bytes(key->text.data, key->text.length, store);
}

uint64_t key_hash_v1(const struct key *key, const struct store *store)
{
    struct key_hasher hasher = {.store = store};
    uint64_t hash = hash_part(&hasher, key, key->limit->key[0]);

    for (int i = 1; i < key->limit->key_count; i++)
        hash = hash_join(hash, hash_part(&hasher, key, key->limit->key[i]));
    return hash;
}

uint64_t key_hash_address(ip_address address, const struct store *store)
{
    struct prefix client = client_prefix(address);

    return key_hash_bytes(&client.address, sizeof client.address, store);
}

static struct text part_text(const struct key *key, int slot)
{
    return slot == SLOT_PATH && key->text.data ? key->text : key->subject->values.texts[slot];
}

static bool has_part(const struct key *key, int slot)
{
    return key->subject->values.present & SLOT_BIT(slot);
}

static struct words part_words(const struct key *key, int slot)
{
    if (!has_part(key, slot))
        return (struct words){"(missing)"};
    if (slot == SLOT_IP)
        return prefix_words(client_prefix(key->subject->values.address));
    return slots_show(key->subject->slots, slot, part_text(key, slot));
}

/* The most bytes that any one part may take, if all are to fit with a space between them. */
static size_t widest_part(const struct words *parts, int count)
{
    size_t widths[MAX_KEY_PARTS], widest = KEY_ROOM;

    for (int i = 0; i < count; i++)
        widths[i] = strlen(parts[i].text);
    for (;; widest--) {
        size_t used = (size_t)count - 1;

        for (int i = 0; i < count; i++)
            used += MIN(widths[i], widest);
        if (used <= KEY_ROOM)
            return widest;
    }
}

/* The longest parts are cut, so that a long path cannot hide the user after it. */
static struct words join_parts(const struct words *parts, int count)
{
    size_t widest = widest_part(parts, count);
    struct words all = {""};

    for (int i = 0; i < count; i++) {
        struct text part = text_of(parts[i].text);
        bool fits = part.length <= widest;

        part = fits ? part : text_head(part, widest - strlen(ELLIPSIS));
        all = words_printf("%s%s%.*s%s", all.text, i ? " " : "", TEXT_ARGS(part),
                           fits ? "" : ELLIPSIS);
    }
    return all;
}

struct words key_words(const struct key *key)
{
    /* Nobody has said what a throttle's key holds, so it is shown as a secret is. */
    static const struct slots secret = {.secret = SLOT_BIT(0)};
    const struct request_limit *limit = key->limit;
    struct words parts[MAX_KEY_PARTS];

    if (!limit)
        return slots_show(&secret, 0, key->text);
    if (!limit->key_count)
        return (struct words){"(everyone)"};
    for (int i = 0; i < limit->key_count; i++)
        parts[i] = words_printf("%s=%s", key->subject->slots->names[limit->key[i]],
                                part_words(key, limit->key[i]).text);
    return join_parts(parts, limit->key_count);
}

/* Whether another key could have the same words: bytes are lost, or a value poses as more. */
static bool is_ambiguous(const struct key *key, const char *words)
{
    AUTO_JSON *utf8 = json_string(words);

    for (int i = 0; key->limit && i < key->limit->key_count; i++) {
        int slot = key->limit->key[i];
        struct text value = part_text(key, slot);

        if (slot != SLOT_IP && has_part(key, slot) && value.length > 0 &&
            (memchr(value.data, 0, value.length) || text_equal(value, TEXT("(missing)")) ||
             (memchr(value.data, ' ', value.length) && memchr(value.data, '=', value.length))))
            return true;
    }
    return !utf8 || strstr(words, ELLIPSIS);
}

struct words key_tagged_words(const struct key *key, uint64_t hash)
{
    struct words words = key_words(key);

    return is_ambiguous(key, words.text) ? words_printf("%s #%04x", words.text, (uint16_t)hash)
                                         : words;
}
