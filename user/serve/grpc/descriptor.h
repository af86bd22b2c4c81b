/* What one of Envoy's descriptors asks of the engine. */
#pragma once

#include <ratelimit.pb-c.h>
#include <sodium.h>

#include "base/buffer.h"
#include "engine/request.h"
#include "policy/syntax/node.h"
#include "serve/grpc/looks.h"

/* The key under which Envoy is given a ticket as metadata, and sends it back as an entry. */
#define TICKET_KEY "rateweir_ticket"

/* It points into the message, and into itself. */
struct descriptor {
    struct text ticket;     /* with one, the attributes settle it, and there is no request */
    struct request request; /* its `attributes` and `attribute_count` hold in either case */
    uint64_t look;          /* the id of its entries if it looks before a report; otherwise 0 */

    struct attribute attributes[REQUEST_MAX_ATTRIBUTES];
    char names[REQUEST_MAX_ATTRIBUTES][NAME_SIZE]; /* of repeated keys */
    char cost[MAX_INTEGER_LENGTH];
    struct throttle throttle;
    char digest[2 * crypto_generichash_BYTES_MIN + 1];
};

/* A report uses up its look. */
int descriptor_read(struct descriptor *descriptor, const RateLimitRequest *message,
                    const Descriptor *source, struct looks *looks, nanos now, struct error *err);
