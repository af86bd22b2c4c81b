/* Gives each attribute name in a policy a slot, which is its index in a request's values. Also
 * reads the `attributes` section. */
#pragma once

#include "policy/addresses/geo_table.h"
#include "policy/jwt/verifiers.h"

/* These have a meaning of their own. Every other name gets the next free slot. */
enum {
    SLOT_IP,
    SLOT_METHOD,
    SLOT_HOST,
    SLOT_PATH,
    SLOT_TIER,
    FIXED_SLOTS,
    MAX_SLOTS = 64,
    NO_SLOT = -1,
    NAME_HASHES = 128,
};

/* A bit for each slot. */
typedef uint64_t slot_set;
#define SLOT_BIT(slot) ((slot_set)1 << (slot))

/* Which spellings of an attribute's value are the same: see canonical_value. */
enum form {
    FORM_PLAIN,
    FORM_METHOD,
    FORM_HOST,
    FORM_PATH,
    FORM_CASELESS,
    FORM_COUNTRY,
    FORM_ASN,
};

struct slots {
    int count;
    slot_set used;     /* what some decision depends on */
    slot_set secret;   /* never shown or stored whole */
    slot_set declared; /* the policy says where they come from */
    slot_set derived;  /* used, and worked out from other attributes */
    slot_set claims;   /* those of them that only a token can give */
    int network;       /* the slot of the address's network, or NO_SLOT */
    struct {
        const struct geo_table *table; /* NULL unless the slot is derived from it */
        int slot;
    } geo[GEO_FIELDS];
    slot_set by_hash[NAME_HASHES];
    enum form forms[MAX_SLOTS];
    uint8_t lengths[MAX_SLOTS];
    char names[MAX_SLOTS][NAME_SIZE];
};

void slots_init(struct slots *slots);

/* The same in any letter case. */
static inline size_t slots_hash(struct text name)
{
    return name.length ? ((size_t)name.data[0] % 32 + 32 * name.length) % NAME_HASHES : 0;
}

/* Compares 2 to 8 bytes without a call or a loop; false for other lengths. */
static inline bool same_short_name(const char *own, struct text name)
{
    size_t length = name.length;

    if (length >= 4)
        return length <= 8 && memcmp(own, name.data, 4) == 0 &&
               memcmp(own + length - 4, name.data + length - 4, 4) == 0;
    return length >= 2 && memcmp(own, name.data, 2) == 0 &&
           own[length - 1] == name.data[length - 1];
}

/* For slots_find_among. */
int slots_search(const struct slots *slots, slot_set among, struct text name);

/* slots_find among some of the slots. Every attribute of every request comes through here. */
static inline int slots_find_among(const struct slots *slots, slot_set among, struct text name)
{
    among &= slots->by_hash[slots_hash(name)];
    if (!among)
        return NO_SLOT;

    int slot = __builtin_ctzll(among);
    return slots->lengths[slot] == name.length && same_short_name(slots->names[slot], name)
               ? slot
               : slots_search(slots, among, name);
}

/* Whatever the letter case; NO_SLOT if the policy does not have the name. */
int slots_find(const struct slots *slots, struct text name);

/* The slot of the attribute that the node names, which now counts as used. */
int slots_use(struct slots *slots, const struct node *node, int *slot, struct error *err);

/* A value to show to people: cut short if long, and if secret, only its start. */
struct words slots_show(const struct slots *slots, int slot, struct text value);

/* The verifier's attributes if its token is among `slots`; otherwise none. */
slot_set jwt_slots_given_by(const struct jwt_verifier *verifier, slot_set slots);

/* An attribute that /v1/auth reads from a header. */
struct header_source {
    char *attribute;
    char *header;
    char *cookie; /* the one cookie to take out of the header, or NULL for all of it */
};

struct header_sources {
    struct header_source *items;
    size_t count;
};

/* A token's header is a source like any other, of the attribute that carries the token. */
int attributes_read(const struct node *node, struct slots *slots, struct header_sources *sources,
                    struct jwt_verifiers *verifiers, struct error *err);
void header_sources_clear(struct header_sources *sources);
