/* One request, as a line of a log or a trace tells of it. */
#pragma once

#include "engine/normalise.h"

#define NO_DURATION ((nanos)-1)

struct record {
    nanos time;
    nanos duration;         /* or NO_DURATION */
    bool time_is_end;       /* of the request, rather than its start */
    bool has_whole_seconds; /* so `time` may be up to a second early */
    nanos max_lateness;     /* how far out of order this kind of line is often written */
    struct text peer;       /* the address that connected; empty if the line has none */
    struct text forwarded;  /* X-Forwarded-For */
    struct text peer_name;  /* if the line has a host name, for which `peer` is a made-up address */
    struct request request;
    struct attribute attributes[REQUEST_MAX_ATTRIBUTES];
    /* How it ended: its status and its real costs. */
    size_t ending_count;
    struct attribute ending[REQUEST_MAX_ATTRIBUTES];
};

static inline void record_start(struct record *record)
{
    record->duration = NO_DURATION;
    record->time_is_end = record->has_whole_seconds = false;
    record->ending_count = 0;
    record->peer.length = record->forwarded.length = record->peer_name.length = 0;
    record->request =
        (struct request){.attributes = record->attributes, .cost = 1, .max_wait = NEVER};
}

static inline void record_add(struct record *record, struct text name, struct text value)
{
    if (record->request.attribute_count < REQUEST_MAX_ATTRIBUTES)
        record->attributes[record->request.attribute_count++] = (struct attribute){name, value};
}

static inline void record_add_ending(struct record *record, struct text name, struct text value)
{
    if (record->ending_count < REQUEST_MAX_ATTRIBUTES)
        record->ending[record->ending_count++] = (struct attribute){name, value};
}

static inline struct settle_request record_settlement(const struct record *record,
                                                      struct text ticket)
{
    return (struct settle_request){
        .ticket = ticket, .attributes = record->ending, .attribute_count = record->ending_count};
}

/* Adds `ip`: the peer, or the client that it speaks for if it is a trusted proxy. */
static inline void record_add_client(struct record *record, const struct address_set *trusted)
{
    struct text client = record->peer;
    ip_address peer;

    if (record->forwarded.length > 0 && normalise_address(client, &peer) &&
        address_set_contains(trusted, peer))
        forwarded_client(record->forwarded, trusted, &client);
    if (client.length > 0)
        record_add(record, TEXT("ip"), client);
}
