#include "cli/asking.h"

#include <math.h>

#include "cli/output.h"
#include "control/client.h"
#include "policy/forms.h"
#include "policy/quantity.h"

int attributes_from_arguments(const struct invocation *invocation, json_t **out, struct error *err)
{
    AUTO_JSON *attributes = json_object();

    for (int i = 0; i < invocation->count; i++) {
        struct text value = text_of(invocation->arguments[i]), written = text_cut(&value, '=');
        AUTO_FREE char *name = xstrndup(written.data, written.length);

        if (!value.data || !*name)
            return fail(err, -EUSAGE, "write each attribute as NAME=VALUE, such as ip=192.0.2.1");
        lower_case(name);
        if (json_object_get(attributes, name))
            return fail(err, -EUSAGE, "%s is given twice", name);
        if (json_object_set_new(attributes, name, json_string(value.data)))
            return fail(err, -EUSAGE, "an argument is not UTF-8 text");
    }
    *out = TAKE(attributes);
    return 0;
}

static json_t *sorted_without_repeats(const json_t *items,
                                      int (*compare)(const void *, const void *))
{
    size_t count = json_array_size(items);
    AUTO_FREE json_t **order = xcalloc(count, sizeof *order);
    json_t *sorted = json_array();

    for (size_t i = 0; i < count; i++)
        order[i] = json_array_get(items, i);
    qsort(order, count, sizeof *order, compare);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || compare(&order[i - 1], &order[i]) != 0)
            json_array_append(sorted, order[i]);
    return sorted;
}

int listing_fetch(const struct invocation *invocation, const char *command, const char *key,
                  int (*compare)(const void *, const void *), json_t **result, struct error *err)
{
    AUTO_JSON *request = json_pack("{ss}", "command", command), *items = json_array();

    do {
        AUTO_JSON *page = NULL;

        TRY(control_call(invocation->paths.socket, request, &page, err));
        json_array_extend(items, json_object_get(page, key));
        json_set_count(request, "cursor", json_count_at(page, "cursor"));
    } while (json_count_at(request, "cursor") > 0);
    *result = json_pack("{so}", key, sorted_without_repeats(items, compare));
    return 0;
}

struct words seconds_words(const json_t *seconds)
{
    double exact = json_number_value(seconds);
    long whole = lround(ceil(exact));

    if (!json_is_number(seconds))
        return words_printf("forever");
    if (exact < 10)
        return words_printf("%.3gs", ceil(exact * 100) / 100);
    if (whole < 60)
        return words_printf("%lds", whole);
    if (whole < 3600)
        return words_printf(whole % 60 ? "%ldmin %lds" : "%ldmin", whole / 60, whole % 60);
    if (whole < 86400)
        return words_printf(whole / 60 % 60 ? "%ldh %ldmin" : "%ldh", whole / 3600,
                            whole / 60 % 60);
    return words_printf(whole / 3600 % 24 ? "%ldd %ldh" : "%ldd", whole / 86400, whole / 3600 % 24);
}

void print_packet_lines(const json_t *result)
{
    const json_t *lines = json_object_get(json_object_get(result, "packets"), "lines"), *line;
    size_t i;

    if (json_array_size(lines) > 0)
        puts("Packets:");
    json_array_foreach (lines, i, line)
        say("  %s", json_string_value(line) ?: "");
}
