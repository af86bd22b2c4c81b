/*
 * One connection's TLS, from bytes to bytes: connection.c does the I/O. A handshake takes as long
 * as thousands of decisions, so its steps run on a thread of their own.
 */
#pragma once

#include <openssl/types.h>
#include <stdatomic.h>

#include "base/buffer.h"
#include "base/text.h"
#include "base/worker.h"

enum tls_state { TLS_HANDSHAKE, TLS_OPEN, TLS_CLOSED };

struct tls {
    bool has_stepped;
    size_t handshake_input; /* in bytes */

    bool is_busy; /* a step of the handshake has all that follows */
    enum tls_state state;
    const char *failure; /* why the handshake failed, or NULL */
    SSL *session;
    struct buffer input, output; /* encrypted */
    size_t input_used;

    atomic_bool is_abandoned; /* spares a step its work; one that misses it only wastes time */
    void (*stepped)(void *context);
    void *context;
};

/* Takes over `session`. `stepped` is called on the loop after each step of the handshake. */
struct tls *tls_new(SSL *session, void (*stepped)(void *context), void *context);
/* Also while it is busy. */
void tls_free(struct tls *tls);

/* Goes on with the handshake, from `input` to `output`. */
void tls_step(struct tls *tls, struct worker *worker);

/* Decrypts some of `input`. Returns its length, 0 for want of input, or -1 at the stream's end. */
int tls_decrypt(struct tls *tls, char *plain, int room);

/* Moves some of `plain` to `output`, and after the last of all closes the stream. */
void tls_encrypt(struct tls *tls, struct buffer *plain, bool is_last);

static inline bool tls_is_open(const struct tls *tls)
{
    return !tls->is_busy && tls->state == TLS_OPEN;
}

static inline bool tls_is_in_handshake(const struct tls *tls)
{
    return tls->is_busy || tls->state == TLS_HANDSHAKE;
}

/* What it holds beyond what an idle one does. */
size_t tls_footprint(const struct tls *tls);
