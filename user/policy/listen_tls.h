/* `listen.tls`: the certificate of the listeners, and whose certificates they accept. */
#pragma once

#include <openssl/types.h>

#include "policy/syntax/node.h"

struct listen_tls {
    SSL_CTX *context;   /* NULL without the setting */
    uint64_t client_ca; /* a hash of those authorities, or 0 if clients need no certificate */
};

int listen_tls_read(const struct node *node, struct listen_tls *tls, struct error *err);
/* Also after a failed read. */
void listen_tls_clear(struct listen_tls *tls);

/* A session that outlives the policy. `alpn` is a constant: the protocol's name there, or NULL. */
SSL *listen_tls_session(const struct listen_tls *tls, const char *alpn);
