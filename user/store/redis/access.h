/* The secrets and certificates that a policy names, which let a daemon into its store. */
#pragma once

#include <openssl/types.h>

#include "policy/store.h"
#include "store/store.h"

struct access {
    const struct store_policy *policy; /* borrowed */
    char *password, *sentinel_password;
    SSL_CTX *tls;                         /* or NULL */
    unsigned char seed[STORE_SEED_BYTES]; /* the same wherever the prefix and the secret are */
};

/* Reads files, so it belongs on the background thread. */
int access_load(const struct store_policy *policy, struct access **access, struct error *err);
void access_free(struct access *access);

/* A session that will accept only this host's certificate, unless the policy says otherwise. */
SSL *access_tls_session(const struct access *access, const char *host);
