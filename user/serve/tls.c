#include "serve/tls.h"

#include <openssl/err.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/openssl.h"

/* About what OpenSSL holds during a handshake, besides what it has been sent. */
#define HANDSHAKE_BYTES (40 << 10)
/* Its buffer, while a record is incomplete. */
#define RECORD_BYTES (17 << 10)
/* A few records: more than the kernel takes at once. */
#define MAX_ENCRYPTED (64 << 10)

static int read_input(BIO *bio, char *data, size_t room, size_t *length)
{
    struct tls *tls = BIO_get_data(bio);

    BIO_clear_retry_flags(bio);
    *length = MIN(room, tls->input.length - tls->input_used);
    if (*length == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(data, tls->input.data + tls->input_used, *length);
    tls->input_used += *length;
    if (tls->input_used == tls->input.length)
        buffer_drop(&tls->input, EXCHANGE(tls->input_used, 0));
    return 1;
}

static int write_output(BIO *bio, const char *data, size_t length, size_t *written)
{
    struct tls *tls = BIO_get_data(bio);

    buffer_add(&tls->output, data, *written = length);
    return 1;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

/* OpenSSL's own BIO in memory would keep the most that it ever held. */
static BIO *bio_new(struct tls *tls)
{
    static BIO_METHOD *method;

    if (!method) {
        method = must(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "buffers"));
        BIO_meth_set_read_ex(method, read_input);
        BIO_meth_set_write_ex(method, write_output);
        BIO_meth_set_ctrl(method, control);
    }

    BIO *bio = must(BIO_new(method));
    BIO_set_data(bio, tls);
    BIO_set_init(bio, true);
    return bio;
}

struct tls *tls_new(SSL *session, void (*stepped)(void *context), void *context)
{
    struct tls *tls = xcalloc(1, sizeof *tls);
    BIO *bio = bio_new(tls);

    tls->session = session;
    tls->stepped = stepped;
    tls->context = context;
    SSL_set_bio(session, bio, bio);
    return tls;
}

void tls_free(struct tls *tls)
{
    tls->is_abandoned = true;
    if (tls->is_busy)
        return;
    SSL_free(tls->session);
    buffer_free(&tls->input);
    buffer_free(&tls->output);
    free(tls);
}

static void step(void *context)
{
    struct tls *tls = context;

    if (tls->is_abandoned)
        return;

    int result = SSL_do_handshake(tls->session);
    if (result == 1) {
        tls->state = TLS_OPEN;
    } else if (SSL_get_error(tls->session, result) != SSL_ERROR_WANT_READ) {
        long verdict = SSL_get_verify_result(tls->session);
        const char *cause = openssl_take_error("the client broke it off");

        tls->failure = verdict == X509_V_OK ? cause : X509_verify_cert_error_string(verdict);
        tls->state = TLS_CLOSED;
    }
}

static void on_stepped(void *context)
{
    struct tls *tls = context;

    tls->is_busy = false;
    tls->has_stepped = true;
    if (tls->is_abandoned)
        tls_free(tls);
    else
        tls->stepped(tls->context);
}

void tls_step(struct tls *tls, struct worker *worker)
{
    tls->is_busy = true;
    tls->handshake_input += tls->input.length;
    /* Or in a crowd, none would end until all had begun. */
    (tls->has_stepped ? worker_submit_first : worker_submit)(worker, step, on_stepped, tls);
}

int tls_decrypt(struct tls *tls, char *plain, int room)
{
    if (!tls->input.length && !SSL_pending(tls->session))
        return 0;

    int length = SSL_read(tls->session, plain, room);
    if (length > 0)
        return length;
    if (SSL_want_read(tls->session))
        return 0;
    /* A client that has closed its side in order may still want its replies. */
    if (!(SSL_get_shutdown(tls->session) & SSL_RECEIVED_SHUTDOWN) || ERR_peek_error())
        tls->state = TLS_CLOSED;
    ERR_clear_error();
    return -1;
}

void tls_encrypt(struct tls *tls, struct buffer *plain, bool is_last)
{
    int length = (int)MIN(plain->length, MAX_ENCRYPTED);
    bool has_failed = length > 0 && SSL_write(tls->session, plain->data, length) <= 0;

    buffer_drop(plain, (size_t)length);
    if (has_failed || (is_last && !plain->length)) {
        SSL_shutdown(tls->session);
        ERR_clear_error();
        tls->state = TLS_CLOSED;
    }
}

size_t tls_footprint(const struct tls *tls)
{
    if (tls_is_in_handshake(tls))
        return 2 * tls->handshake_input + (tls->has_stepped ? HANDSHAKE_BYTES : 0);
    return tls->input.capacity + tls->output.capacity +
           (SSL_has_pending(tls->session) || strcmp(SSL_rstate_string(tls->session), "RB") == 0
                ? RECORD_BYTES
                : 0);
}
