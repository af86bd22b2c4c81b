#include "policy/requests/pattern_advice.h"

#include <fnmatch.h>

#include "policy/requests/attributes.h"

#define NEGATION                                                                                   \
    "! does not negate a value; write {not: {path: /healthz}}, or put it under the policy's "      \
    "\"exempt\", as in exempt: [{path: /healthz}]"
#define PARAMETER "route parameters are not read; write * for each, as in /users/*"
#define EXPRESSION                                                                                 \
    "regular expressions are not read; write * for any text and a list for choices, as in "        \
    "[/api/*, \"*.php\"]"
#define LIST "this is one value; write several as a list, as in [a, b]"
#define SUBDOMAINS "a leading dot means nothing; write [example.com, \"*.example.com\"]"

#define PATH SLOT_BIT(SLOT_PATH)
#define HOST SLOT_BIT(SLOT_HOST)
#define METHOD SLOT_BIT(SLOT_METHOD)
#define TIER SLOT_BIT(SLOT_TIER)
#define FIXED (PATH | HOST | METHOD | TIER)
#define ANY (~(slot_set)0)

/* The first that fits is given. Other attributes can hold anything, so nothing is certain there. */
static const struct {
    const char *glob; /* for fnmatch */
    const char *advice;
    slot_set certain_in, likely_in;
} signs[] = {
    {"!*", NEGATION, FIXED, ANY},
    {"[~^]*", EXPRESSION, FIXED, ANY},
    {"*/:[a-zA-Z_]*", PARAMETER, PATH, 0},
    {"*/{*}*", PARAMETER, PATH, 0},
    {"*/<*>*", PARAMETER, PATH, 0},
    {"*\\\\[.dwsb/]*", EXPRESSION, FIXED, ANY},
    {"*[]).]+*", EXPRESSION, FIXED & ~TIER, ANY},
    {"*(*|*)*", EXPRESSION, FIXED, ANY},
    {"*(.\\**", EXPRESSION, FIXED, ANY},
    {"*?$", EXPRESSION, HOST | METHOD | TIER, ANY},
    {"*[|,]*", LIST, HOST | METHOD | TIER, 0},
    {"* *", LIST, HOST | METHOD, 0},
    {"*|/*", LIST, PATH, 0},
    {"*, /*", LIST, PATH, 0},
    {"= *", EXPRESSION, PATH, 0},
    {".\\**", EXPRESSION, 0, ANY},
    {"*.\\*", EXPRESSION, 0, ANY & ~FIXED},
    {"*/.\\**", EXPRESSION, 0, PATH},
    {"*\\[*-*]*", EXPRESSION, 0, ANY},
    {"*/\\[*]*", PARAMETER, 0, PATH},
    {"*{*}*", LIST, HOST | METHOD, PATH},
    {"*|*", LIST, 0, ANY},
    {".*", SUBDOMAINS, 0, HOST},
};

struct pattern_advice pattern_advise(int slot, const char *written)
{
    /* Most values have none of these, and a policy can hold a million. */
    if (!strpbrk(written, "!~^:{<\\+($|,[ ") && !strstr(written, ".*") && written[0] != '.')
        return (struct pattern_advice){0};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if ((signs[i].certain_in | signs[i].likely_in) & SLOT_BIT(slot) &&
            fnmatch(signs[i].glob, written, 0) == 0)
            return (struct pattern_advice){signs[i].advice, signs[i].certain_in & SLOT_BIT(slot)};
    return (struct pattern_advice){0};
}
