/* What several commands need to ask the daemon about clients, and to print the answers. */
#pragma once

#include "base/text.h"
#include "cli/command.h"

/* The arguments, each NAME=VALUE, as an object with its names in lower case. */
int attributes_from_arguments(const struct invocation *invocation, json_t **attributes,
                              struct error *err);

/* Gathers every page of a listing into {key: [...]}, in the order of `compare` and without repeats.
 * `compare` gets pointers to the items' pointers. */
int listing_fetch(const struct invocation *invocation, const char *command, const char *key,
                  int (*compare)(const void *, const void *), json_t **result, struct error *err);

static inline struct words count_at(const json_t *object, const char *key)
{
    return count_words(json_count_at(object, key));
}

/* A number of seconds, rounded for people; null is "forever". */
struct words seconds_words(const json_t *seconds);

/* Prints the sentences that the packet depth has added to a result. */
void print_packet_lines(const json_t *result);
