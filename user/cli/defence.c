#include "cli/defence.h"

#include "cli/output.h"
#include "packet/auto_total.h"

enum { MOST_AUTO_LINES = 3 };

char *list_counts(const char *lead, json_t *counts)
{
    char *list = xstrdup(lead);
    const json_t *count;
    const char *name;

    json_object_foreach (counts, name, count)
        string_append(&list, "%s%s %s", *list ? "  " : "", name, count_at(counts, name).text);
    return list;
}

char *defence_words(const json_t *counters)
{
    json_t *shed = json_object_get(counters, "shed_by_rank");
    bool challenged = json_count_at(counters, "challenged") || json_count_at(counters, "proofs");
    struct words lead = words_printf(
        "%s challenged, %s proved%s", count_at(counters, "challenged").text,
        count_at(counters, "proofs").text, json_object_size(shed) ? "; dropped by rank:" : "");

    return list_counts(challenged               ? lead.text
                       : json_object_size(shed) ? "dropped by rank:"
                                                : "",
                       shed);
}

json_t *defence_lines(const json_t *report)
{
    AUTO_FREE char *counts = defence_words(report);
    json_t *lines = json_array();
    const json_t *limit;
    size_t i;

    if (*counts)
        json_array_append_new(lines, json_sprintf("So far: %s", counts));
    json_array_foreach (json_object_get(report, "auto"), i, limit)
        if (i < MOST_AUTO_LINES)
            json_array_append_new(lines, json_sprintf("Now: %s", auto_limit_words(limit).text));
    return lines;
}
