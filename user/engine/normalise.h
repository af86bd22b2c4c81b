/* Works out a request's subject: its attributes in canonical form, which identify.h completes.
 * However a client spells an attribute, it gets the same key. */
#pragma once

#include "engine/request.h"
#include "policy/requests/canonical.h"
#include "policy/requests/requests.h"

struct customer_record;
struct jwt_cache;

/* IPv6 clients are told apart by this many bits: a subscriber chooses the rest at will. */
enum { IPV6_CLIENT_BITS = 64 };

struct subject {
    struct values values;
    const struct slots *slots; /* the policy's */
    int tier;
    bool has_customer;
    bool is_listed;
    struct customer_id customer;
    const struct customer_record *record; /* the customer's, or NULL */
    char address_bytes[sizeof(ip_address)];
    struct buffer forms[MAX_SLOTS]; /* for the values that do not lie in the request */
    struct buffer other_paths;
    struct searches searches;
    /* NULL for an operator's command, which is not counted and may give a claim without a token. */
    struct jwt_cache *jwt_cache;
    unsigned tokens_given; /* a bit for each of the policy's verifiers */
    enum jwt_verdict token_verdicts[MAX_JWT_VERIFIERS];
};

void subject_clear(struct subject *subject);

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
