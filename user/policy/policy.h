/* One policy file, parsed and validated. A policy is immutable and reference-counted; any thread
 * may hold one past a reload. */
#pragma once

#include <stdatomic.h>

#include "policy/addresses/address_lists.h"
#include "policy/attacks.h"
#include "policy/listen.h"
#include "policy/packets/packets.h"
#include "policy/requests/requests.h"
#include "policy/store.h"

struct policy {
    atomic_uint references;
    char *path;         /* as given */
    struct text source; /* the file's content */
    bool dry_run;
    struct address_lists lists;
    struct address_set allow, deny, trusted_proxies;
    struct packet_policy packets;
    struct attack_policy attacks;
    struct request_policy requests;
    struct header_sources headers;
    struct listen_policy listen;
    struct store_policy store;
};

int policy_load(const char *path, struct policy **policy, struct error *err);
/* Reads `source` as if it were the content of `path`. */
int policy_parse(const char *path, struct text source, struct policy **policy, struct error *err);
/* The same, with `copies` in the place of its lists and customers: see struct data_files. */
int policy_parse_copy(const char *path, struct text source, const json_t *copies,
                      struct policy **policy, struct error *err);

struct policy *policy_hold(struct policy *policy);
void policy_release(struct policy *policy);
DEFINE_CLEANUP(struct policy *, policy_release)
#define AUTO_POLICY CLEANUP(policy_release_cleanup)
