#include "cli/pairs.h"

#include "cli/output.h"

static char *value_text(const json_t *value)
{
    if (json_is_integer(value))
        return xstrdup(count_words((uint64_t)json_integer_value(value)).text);
    if (json_object_get(value, "burst"))
        return xasprintf("%s" BURST "%s", json_text_at(value, "rate"),
                         count_at(value, "burst").text);
    return xstrdup(json_string_value(value) ?: json_text_at(value, "rate"));
}

char *pairs_text(json_t *object)
{
    char *text = xstrdup("");
    const char *name;
    json_t *value;

    json_object_foreach (object, name, value) {
        AUTO_FREE char *shown = value_text(value);

        string_append(&text, "%s%s=%s", *text ? " " : "", name, shown);
    }
    return text;
}
