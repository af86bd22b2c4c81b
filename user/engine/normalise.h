/* Works out a request's subject: its attributes in canonical form, which identify.h completes.
 * However a client spells an attribute, it gets the same key. */
#pragma once

#include "engine/request.h"
#include "engine/subject.h"

/* IPv6 clients are told apart by this many bits: a subscriber chooses the rest at will. */
enum { IPV6_CLIENT_BITS = 64 };

void subject_clear(struct subject *subject);

static inline void subject_free(struct subject *subject)
{
    subject_clear(subject);
    free(subject);
}

DEFINE_CLEANUP(struct subject *, subject_free)

/* The subject points into the request and the policy. Tokens expire by `wall`. */
int subject_read(struct subject *subject, const struct request *request,
                 const struct request_policy *policy, nanos wall, struct error *err);

/* A client's address as proxies write it: perhaps in brackets or quotes, with a port or with a
 * zone. Behind NAT64, it is the IPv4 address. */
bool normalise_address(struct text text, ip_address *address);

/*
 * Walks an X-Forwarded-For list from the right, since each proxy appends the address that it saw,
 * and sets `client` to each entry in turn; one that is no address empties it. Returns true on
 * reaching an entry that is not a trusted proxy: what lies left of that, anyone may have written.
 */
bool forwarded_client(struct text list, const struct address_set *trusted, struct text *client);

/* The addresses that count as one client. */
static inline struct prefix client_prefix(ip_address address)
{
    return prefix_of(address, address_is_ipv4(address) ? 128 : IPV6_CLIENT_BITS);
}
