/* What both ends of TLS need from OpenSSL: the listeners, and the client of Redis. */
#pragma once

#include <openssl/ssl.h>

/* Takes TLS 1.2 and later. */
SSL_CTX *openssl_context_new(const SSL_METHOD *method);

/* The cause of this thread's last failure, which it clears; `otherwise` if it has no words. */
const char *openssl_take_error(const char *otherwise);
