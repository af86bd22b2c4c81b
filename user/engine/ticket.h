/*
 * A ticket holds all that settling a request needs, under the store's signature. It is base64url of
 * a version, the parts and the signature. A part is its 64-bit words, each as a byte with its
 * length and then that many bytes, little-endian. In version 2, two bytes of length and the names
 * of the meter's rows (engine/metering.h) come before the parts.
 */
#pragma once

#include "base/buffer.h"
#include "engine/request.h"
#include "store/store.h"

/* A request's further charges stay as they were made. */
enum { TICKET_MAX_PARTS = 64 };

enum {
    PART_IS_CHARGED = 1, /* with its `cost` */
    PART_IS_LOCAL = 2,
    PART_IS_SLOT = 4,
    PART_IS_GUARD = 8,
    PART_IS_ROLLBACK = 16,
    PART_IS_METERED = 32,  /* the next of the ticket's names is that of its row */
    PART_IS_LISTED = 64,   /* that row is a listed customer's */
    PART_IS_CARRIER = 128, /* it is there only for that row */
};

/* One charge. Has no padding, and is stored as words. */
struct ticket_part {
    uint64_t id;
    uint64_t limit; /* the hash of its name */
    struct claim claim;
    struct allowance allowance;
    nanos decided_at; /* on the store's clock */
    nanos drain_time; /* of a bucket: how long all that it then held would take to leave */
    uint64_t cost;
    uint32_t flags;
    uint32_t cost_name; /* ticket_name_hash of the attribute that gives the real cost, or 0 */
};

struct ticket {
    size_t count;
    struct ticket_part parts[TICKET_MAX_PARTS];
    struct text names; /* to be written; each is terminated */
    /* Of one that has been read. */
    struct text signed_bytes;
    uint64_t signature;
    char bytes[TICKET_MAX_LENGTH / 4 * 3 + sizeof(uint64_t)];
};

/* How many bytes of names fit beside this many parts: 700 beside the most. */
size_t ticket_room_for_names(size_t parts);

/* Replaces what `out` holds. */
void ticket_write(struct ticket *ticket, struct store *store, struct buffer *out);

/* False unless it is well formed. The signature is the store's to check. */
bool ticket_read(struct text text, struct ticket *ticket);

/* The names among the `signed_bytes` of one that is well formed. */
struct text ticket_names(struct text signed_bytes);

/* Never 0, and the same in any letter case. It is FNV-1a. */
static inline uint32_t ticket_name_hash(struct text name)
{
    uint32_t hash = 2166136261U;

    for (size_t i = 0; i < name.length; i++)
        hash = (hash ^ (unsigned char)ascii_lower(name.data[i])) * 16777619U;
    return hash | 1;
}
