#include "serve/parameters.h"

#include "base/memory.h"
#include "policy/syntax/quantity.h"

static int read_cost(struct parameters *parameters, struct text value, struct error *err)
{
    return request_parse_cost(value, &parameters->request.cost, err);
}

static int read_wait(struct parameters *parameters, struct text value, struct error *err)
{
    parameters->wait = text_equal_folded(value, TEXT("true")) || text_equal(value, TEXT("1"));
    if (parameters->wait || text_equal_folded(value, TEXT("false")) || text_equal(value, TEXT("0")))
        return 0;
    return fail(err, -EINVAL, "wait is true or false");
}

/* A bare number is seconds, like every time in a decision. */
static int read_max_wait(struct parameters *parameters, struct text value, struct error *err)
{
    AUTO_FREE char *text = text_escape(value);
    char *end;
    double seconds = strtod(text, &end);

    if (end > text && !*end && seconds >= 0 && seconds <= seconds_of(MAX_DURATION))
        parameters->request.max_wait = (nanos)(seconds * SECOND + 0.5);
    else if (duration_parse(text, &parameters->request.max_wait, err) < 0)
        return fail(err, -EINVAL, "max_wait is seconds, like 0.5, or a duration, like 500ms");
    return 0;
}

static const struct setting {
    struct text name;
    int (*read)(struct parameters *parameters, struct text value, struct error *err);
} settings[] = {
    {{"cost", sizeof("cost") - 1}, read_cost},
    {{"wait", sizeof("wait") - 1}, read_wait},
    {{"max_wait", sizeof("max_wait") - 1}, read_max_wait},
};

int parameters_add_any(struct parameters *parameters, struct text name, struct text value,
                       struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (!text_equal_folded(name, settings[i].name) || !parameters->has_settings)
            continue;
        if (parameters->seen & 1U << i)
            return fail(err, -EINVAL, "%s is given twice", settings[i].name.data);
        parameters->seen |= 1U << i;
        return settings[i].read(parameters, value, err);
    }
    if (parameters->request.attribute_count == REQUEST_MAX_ATTRIBUTES)
        return fail(err, -EINVAL, "a request has at most %d attributes", REQUEST_MAX_ATTRIBUTES);
    parameters->attributes[parameters->request.attribute_count++] = (struct attribute){name, value};
    return 0;
}
