/* Keeps API keys that have landed in the wrong place of a file out of messages and the log. */
#pragma once

#include "base/text.h"

/* Whether one word looks more like a key than like a setting, a number, an address or a file. */
bool looks_secret(struct text word);

/* At most a quarter of it, and "...". */
struct words secret_words(struct text secret);

/* A word that somebody sent, for a message: cut short if it is long or looks secret. */
struct words secret_safe_words(const char *word);

/* Cuts short, in `message`, each word of `source` that looks secret. */
void secret_redact(char *message, struct text source);
