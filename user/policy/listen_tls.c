#include "policy/listen_tls.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/openssl.h"

/* Every public authority together takes a quarter of this. */
enum { MAX_CA_BYTES = 1 << 20 };

static int choose_protocol(SSL *session, const unsigned char **chosen, unsigned char *chosen_length,
                           const unsigned char *offers, unsigned length, void *unused)
{
    const char *alpn = SSL_get_app_data(session);

    if (!alpn)
        return SSL_TLSEXT_ERR_NOACK;
    /* OpenSSL has checked that each name fits. */
    for (unsigned at = 0; at < length; at += 1 + offers[at]) {
        if (text_equal((struct text){(const char *)offers + at + 1, offers[at]}, text_of(alpn))) {
            *chosen = offers + at + 1;
            *chosen_length = offers[at];
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *context_new(void)
{
    SSL_CTX *context = openssl_context_new(TLS_server_method());

    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE);
    /* For TLS 1.2, the kind that 1.3 has. */
    SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    /* Sessions resume by ticket alone, and a reload makes new keys for those. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_session_id_context(context, (const unsigned char *)"rateweir", strlen("rateweir"));
    SSL_CTX_set_num_tickets(context, 1);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    return context;
}

static int fail_file(const struct node *node, const char *path, const char *wanted,
                     struct error *err)
{
    return node_fail(node, err, "cannot use %s, which must hold %s in PEM: %s", path, wanted,
                     openssl_take_error("it does not"));
}

static int read_certificate(const struct node *cert_file, const struct node *key_file,
                            SSL_CTX *context, struct error *err)
{
    AUTO_FREE char *cert = NULL, *key = NULL;

    TRY(node_path(cert_file, &cert, err));
    TRY(node_path(key_file, &key, err));
    if (!SSL_CTX_use_certificate_chain_file(context, cert))
        return fail_file(cert_file, cert, "a certificate and its chain", err);
    if (!SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(context))
        return fail_file(key_file, key, "that certificate's key, with no passphrase,", err);
    return 0;
}

static int read_client_ca(const struct node *node, struct listen_tls *tls, struct error *err)
{
    AUTO_FREE char *path = NULL, *content = NULL;
    size_t length;

    TRY(node_path(node, &path, err));
    TRY(node_locate(node, file_read(path, MAX_CA_BYTES, &content, &length, err), err));
    if (!SSL_CTX_load_verify_file(tls->context, path))
        return fail_file(node, path, "the authorities' certificates", err);
    /* So an intermediate authority can be trusted without all else that its root has signed. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(tls->context), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    tls->client_ca = hash_stable((struct text){content, length}) | 1;
    return 0;
}

int listen_tls_read(const struct node *node, struct listen_tls *tls, struct error *err)
{
    const struct node *cert_file, *key_file, *client_ca_file;

    if (!node)
        return 0;
    TRY(node_fields(node, err, {"cert_file", &cert_file}, {"key_file", &key_file},
                    {"client_ca_file", &client_ca_file}));
    if (!cert_file || !key_file)
        return node_fail(node, err, "TLS needs both cert_file and key_file");
    tls->context = context_new();
    TRY(read_certificate(cert_file, key_file, tls->context, err));
    return client_ca_file ? read_client_ca(client_ca_file, tls, err) : 0;
}

void listen_tls_clear(struct listen_tls *tls)
{
    SSL_CTX_free(TAKE(tls->context));
}

SSL *listen_tls_session(const struct listen_tls *tls, const char *alpn)
{
    SSL *session = must(SSL_new(tls->context));

    SSL_set_app_data(session, (char *)alpn);
    SSL_set_accept_state(session);
    return session;
}
