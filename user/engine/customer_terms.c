#include "engine/customer_terms.h"

#include "base/hash.h"
#include "base/secret.h"
#include "engine/request.h"

/* An error of rate_parse would quote the text. */
static int parse_grant(const json_t *written, struct written_grant *grant, struct error *err)
{
    const json_t *burst = json_object_get(written, "burst");
    const char *rate =
        json_string_value(json_is_object(written) ? json_object_get(written, "rate") : written);

    /* A bare number is for in_flight, and a command gives it as text. */
    if (json_is_integer(written) && json_integer_value(written) >= 0) {
        grant->rate.amount = (uint64_t)json_integer_value(written);
        return 0;
    }
    if (json_is_string(written) && request_parse_cost(text_of(rate), &grant->rate.amount, err) == 0)
        return 0;
    if (!rate || json_object_size(written) > (burst ? 2U : 1U))
        return fail(err, -EINVAL,
                    "expected a rate such as \"5000/month\", \"unlimited\", or {\"rate\": "
                    "\"10/s\", \"burst\": 50}");
    if (burst && (json_integer_value(burst) < 1 ||
                  (uint64_t)json_integer_value(burst) > ALLOWANCE_MAX_COUNT))
        return fail(err, -EINVAL, "a burst is a whole number from 1 to 10^15");
    grant->burst = (uint64_t)json_integer_value(burst);
    grant->is_unlimited = !burst && keyword_equal(rate, "unlimited");
    if (grant->is_unlimited || rate_parse(rate, &grant->rate, err) == 0)
        return 0;
    secret_redact(err->text, text_of(rate));
    return -EINVAL;
}

static int parse_limits(json_t *limits, struct customer_terms *terms, struct error *err)
{
    const char *name;
    json_t *written;

    json_object_foreach (limits, name, written) {
        struct own_limit *limit = &terms->limits[terms->limit_count++];

        limit->name_hash = hash_stable(text_of(name));
        if (parse_grant(written, &limit->grant, err) < 0)
            return fail_within(err, -EINVAL, "limits.%s", secret_safe_words(name).text);
    }
    return 0;
}

static int pack_attributes(json_t *attributes, struct buffer *packed, struct error *err)
{
    const char *name;
    json_t *value;

    json_object_foreach (attributes, name, value) {
        size_t length = json_string_length(value);

        if (!*name || length == 0 || length > MAX_OWN_VALUE)
            return fail(err, -EINVAL, "attributes.%s: expected a string of 1 to %d bytes",
                        secret_safe_words(name).text, MAX_OWN_VALUE);
        buffer_add(packed, name, strlen(name) + 1);
        buffer_add(packed, json_string_value(value), length + 1);
    }
    buffer_add(packed, "", 1);
    return 0;
}

static int check_object(const json_t *fields, const char *name, size_t most, struct error *err)
{
    const json_t *object = json_object_get(fields, name);

    if (object && (!json_is_object(object) || json_object_size(object) > most))
        return fail(err, -EINVAL, "%s: expected an object of at most %zu", name, most);
    return 0;
}

int customer_terms_parse(const json_t *fields, struct customer_terms **out, struct error *err)
{
    json_t *limits = json_object_get(fields, "limits");
    const json_t *day = json_object_get(fields, "month_starts_on");
    CLEANUP(buffer_free) struct buffer packed = {0};

    TRY(check_object(fields, "limits", MAX_OWN_LIMITS, err));
    TRY(check_object(fields, "attributes", MAX_SLOTS, err));
    if (day && (json_integer_value(day) < 1 || json_integer_value(day) > 31))
        return fail(err, -EINVAL, "month_starts_on: expected a day from 1 to 31");
    TRY(pack_attributes(json_object_get(fields, "attributes"), &packed, err));

    size_t count = json_object_size(limits);
    AUTO_FREE struct customer_terms *terms =
        xcalloc(1, sizeof *terms + count * sizeof *terms->limits + packed.length);
    terms->month_starts_on = (int)json_integer_value(day);
    terms->attributes = memcpy(terms->limits + count, packed.data, packed.length);
    TRY(parse_limits(limits, terms, err));
    *out = TAKE(terms);
    return 0;
}

int customer_json_load(const char *text, json_t **out, struct error *err)
{
    AUTO_JSON *fields = json_loads(text, 0, NULL);

    if (json_count_at(fields, "v") != CUSTOMER_FORMAT)
        return fail(err, -EINVAL, "its value is damaged, or of a later version");
    *out = TAKE(fields);
    return 0;
}
