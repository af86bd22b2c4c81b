/* The values of a packet match that have a syntax of their own. */
#pragma once

#include "policy/syntax/node.h"
#include "terms.h"

struct payload {
    unsigned offset, length;
    uint8_t bytes[LONGEST_PAYLOAD];
};

/* By bit. */
enum { TCP_FLAG_NAMES = 8 };
extern const char *const tcp_flag_names[TCP_FLAG_NAMES];

/* Each of these gives a bitmap of the values that the node accepts, unless the node is NULL. */

/* Numbers and ranges of them, below `range`. */
int node_numbers(const struct node *node, unsigned range, uint64_t **bitmap, struct error *err);
/* Flags that must all be set, or with "!" clear; or "none". */
int node_tcp_flags(const struct node *node, uint64_t **bitmap, struct error *err);
/* 1 for true, or 0. */
int node_truth(const struct node *node, uint64_t **bitmap, struct error *err);

/* {offset: N, hex: DIGITS} or {offset: N, text: TEXT} */
int node_payload(const struct node *node, struct payload *payload, struct error *err);
