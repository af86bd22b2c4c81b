/*
 * Splits a plain JSON object into its members, without allocating. jansson would take most of a
 * replay's time, so it gets only the lines that this gives up on.
 */
#pragma once

#include "base/json.h"
#include "base/text.h"

enum { MOST_FLAT_MEMBERS = 32 };

struct member {
    struct text name;
    json_type type;
    struct text text; /* of a string, an integer or a truth value */
    double number;
};

/*
 * Returns how many members there are. Returns 0 for what is not valid, and for escapes, bytes
 * beyond ASCII, nesting, exponents, very long numbers, the rare decimal that is hard to round, and
 * a name that comes twice.
 */
size_t flat_json_split(struct text object, struct member members[MOST_FLAT_MEMBERS]);
