#include "store/redis/credentials.h"

#include <sodium.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/openssl.h"

/* A cloud's sign-in token runs to a few kB. */
enum { MAX_SECRET = 64 << 10 };

DEFINE_CLEANUP(struct credentials *, credentials_free)

static int fetch(const struct secret_source *source, char **secret, struct error *err)
{
    AUTO_FREE char *content = NULL;
    struct text text = {0};

    if (source->file) {
        TRY(file_read(source->file, MAX_SECRET, &content, &text.length, err));
        text.data = content;
        text = text_trim(text_without_bom(text));
        if (text.length == 0 || memchr(text.data, '\n', text.length) ||
            memchr(text.data, '\0', text.length))
            return fail(err, -EINVAL, "%s must hold the secret alone, on one line", source->file);
    } else if (source->variable) {
        text = text_of(getenv(source->variable) ?: "");
        if (text.length == 0)
            return fail(err, -EINVAL, "its variable is not set in the daemon's environment");
    }
    if (text.length > 0)
        *secret = xstrndup(text.data, text.length);
    return 0;
}

static int fetch_as(const char *name, const struct secret_source *source, char **secret,
                    struct error *err)
{
    int code = fetch(source, secret, err);

    return code < 0 ? fail_within(err, code, "store.%s_%s", name, source->file ? "file" : "env")
                    : 0;
}

static int fail_tls(const char *key, const char *path, struct error *err)
{
    return fail(err, -EINVAL, "store.tls.%s: cannot use %s: %s", key, path,
                openssl_take_error("not PEM"));
}

static int load_tls(struct credentials *credentials, struct error *err)
{
    const __auto_type tls = &credentials->policy->tls;
    SSL_CTX *context = credentials->tls = openssl_context_new(TLS_client_method());

    SSL_CTX_set_verify(context, tls->verifies ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    if (!tls->ca_file)
        SSL_CTX_set_default_verify_paths(context);
    else if (!SSL_CTX_load_verify_file(context, tls->ca_file))
        return fail_tls("ca_file", tls->ca_file, err);
    if (tls->cert_file && !SSL_CTX_use_certificate_chain_file(context, tls->cert_file))
        return fail_tls("cert_file", tls->cert_file, err);
    if (tls->key_file && !SSL_CTX_use_PrivateKey_file(context, tls->key_file, SSL_FILETYPE_PEM))
        return fail_tls("key_file", tls->key_file, err);
    return 0;
}

int credentials_load(const struct store_policy *policy, struct credentials **out, struct error *err)
{
    CLEANUP(credentials_free_cleanup)
    struct credentials *credentials = xcalloc(1, sizeof *credentials);
    AUTO_FREE char *secret = NULL;

    credentials->policy = policy;
    credentials->password = policy->url_password ? xstrdup(policy->url_password) : NULL;
    TRY(fetch_as("password", &policy->password, &credentials->password, err));
    TRY(fetch_as("sentinel_password", &policy->sentinel_password, &credentials->sentinel_password,
                 err));
    TRY(fetch_as("secret", &policy->secret, &secret, err));
    if (policy->tls.is_on)
        TRY(load_tls(credentials, err));

    AUTO_FREE char *both = xasprintf("%s %s", policy->prefix, secret ?: "");
    crypto_generichash(credentials->seed, sizeof credentials->seed, (const unsigned char *)both,
                       strlen(both), NULL, 0);
    *out = TAKE(credentials);
    return 0;
}

void credentials_free(struct credentials *credentials)
{
    free(credentials->password);
    free(credentials->sentinel_password);
    SSL_CTX_free(credentials->tls);
    free(credentials);
}

SSL *credentials_tls_session(const struct credentials *credentials, const char *host)
{
    const char *name = credentials->policy->tls.server_name ?: host;
    SSL *session = must(SSL_new(credentials->tls));

    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), name)) {
        X509_VERIFY_PARAM_set1_host(SSL_get0_param(session), name, 0);
        SSL_set_tlsext_host_name(session, name);
    }
    return session;
}
