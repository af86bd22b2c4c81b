/* The `listen` section: the addresses of each protocol, the token and the timeouts. */
#pragma once

#include <netinet/in.h>
#include <sys/un.h>

#include "policy/listen_tls.h"

#define MAX_TOKEN 1024

/* Each protocol's key in the policy. serve/ defines a `KEY_protocol` for it. */
#define PROTOCOL_TABLE(X)                                                                          \
    X(HTTP, http)                                                                                  \
    X(RESP, resp)                                                                                  \
    X(GRPC, grpc)                                                                                  \
    X(PROBES, probes)                                                                              \
    X(API, api)                                                                                    \
    X(SPOE, spoe)                                                                                  \
    X(ADMIN, admin)

#define AS_LISTEN_PROTOCOL(symbol, key) LISTEN_##symbol,
enum listen_protocol { PROTOCOL_TABLE(AS_LISTEN_PROTOCOL) LISTEN_PROTOCOLS };

extern const char *const listen_protocol_names[LISTEN_PROTOCOLS];

/* Unused bytes are zero, so two compare with memcmp. */
union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    struct sockaddr_un local;
};

struct endpoint {
    enum listen_protocol protocol;
    bool is_tls;
    union socket_address address;
    char words[sizeof("unix:") + sizeof(struct sockaddr_un)]; /* the address, to show */
};

/* The old and the new, while callers change over. */
enum { MAX_TOKENS = 2 };

struct listen_policy {
    struct endpoint *endpoints; /* no address twice */
    size_t endpoint_count;
    char *tokens[MAX_TOKENS];       /* the first is NULL only if no endpoint needs one */
    char *api_tokens[MAX_TOKENS];   /* the first is NULL only without listen.api */
    char *admin_tokens[MAX_TOKENS]; /* if any, they replace `tokens` on `admin` */
    struct listen_tls tls;
    nanos max_hold;
    nanos timeout;
    nanos idle_timeout;
};

int listen_policy_read(const struct node *node, struct listen_policy *listen, struct error *err);
/* Also after a failed read. */
void listen_policy_clear(struct listen_policy *listen);

/* For any protocol but the API. */
static inline char *const *listen_tokens(const struct listen_policy *listen,
                                         enum listen_protocol protocol)
{
    return protocol == LISTEN_ADMIN && listen->admin_tokens[0] ? listen->admin_tokens
                                                               : listen->tokens;
}

/* On loopback or a Unix socket. */
bool endpoint_is_local(const struct endpoint *endpoint);

static inline bool endpoint_same_address(const struct endpoint *a, const struct endpoint *b)
{
    return memcmp(&a->address.local, &b->address.local, sizeof(a->address.local)) == 0;
}
