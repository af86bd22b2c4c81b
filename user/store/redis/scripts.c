#include "store/redis/scripts.h"

#include <openssl/sha.h>
#include <sodium.h>

#define LINE(text) ".ascii \"" text "\\n\"\n"
#define PART(name) ".incbin \"user/store/redis/" name ".lua\"\n"
#define EMBED(name, parts)                                                                         \
    __asm__(".pushsection .rodata\n.global " #name "\n.hidden " #name "\n" #name ":\n" parts       \
            ".byte 0\n.popsection");                                                               \
    extern const char name[] /* NOLINT(bugprone-macro-parentheses) */

/* clang-format off */
#define USAGE_PARTS PART("usage/start") PART("usage/slots") PART("usage/fast_path") \
    PART("usage/record") PART("usage/log") PART("usage/turns") PART("usage/slow_path") \
    PART("usage/recover") PART("usage/settle") PART("usage/decide")
/* clang-format on */

/* "#!lua" makes Redis refuse a script before it starts if it could not write. */
EMBED(usage_lua, LINE("#!lua") USAGE_PARTS);
EMBED(cross_slot_lua, LINE("#!lua flags=allow-cross-slot-keys") USAGE_PARTS);
EMBED(control_lua, PART("control"));
EMBED(meter_lua, PART("meter"));
EMBED(probe_lua, PART("probe"));

const char *script_text(enum script script)
{
    return (const char *[SCRIPT_COUNT]){usage_lua, cross_slot_lua, control_lua, meter_lua,
                                        probe_lua}[script];
}

struct words script_digest(const char *text)
{
    unsigned char digest[SHA_DIGEST_LENGTH];
    struct words hex;

    sodium_bin2hex(hex.text, sizeof hex.text,
                   SHA1((const unsigned char *)text, strlen(text), digest), sizeof digest);
    return hex;
}
