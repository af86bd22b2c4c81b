/* The encoding of every binary part of a JSON Web Token or Key. */
#pragma once

#include <sodium.h>

#include "base/text.h"

/* False unless it fits in `room`, and `text` is the one way to write it, without padding. */
static inline bool base64url_decode(struct text text, char *buffer, size_t room, struct text *bytes)
{
    bytes->data = buffer;
    return sodium_base642bin((unsigned char *)buffer, room, text.data, text.length, NULL,
                             &bytes->length, NULL, sodium_base64_VARIANT_URLSAFE_NO_PADDING) == 0;
}
