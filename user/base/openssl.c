#include "base/openssl.h"

#include <openssl/err.h>

#include "base/memory.h"

SSL_CTX *openssl_context_new(const SSL_METHOD *method)
{
    SSL_CTX *context = must(SSL_CTX_new(method));

    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* Or a key with a passphrase would make the daemon wait at the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    return context;
}

const char *openssl_take_error(const char *otherwise)
{
    unsigned long code = ERR_get_error();

    ERR_clear_error();
    return ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code))
                                  : ERR_reason_error_string(code) ?: otherwise;
}
