/* RW.CHECK and RW.SETTLE, and redis-cell's CL.THROTTLE with the DEL that resets it. */
#include "policy/syntax/quantity.h"
#include "serve/headers.h"
#include "serve/resp/commands.h"

#define NONE (-1)

/* An array's length, and the five integers that both commands start with. It leaves room for one
 * more. */
ALWAYS_INLINE char *start_reply(struct buffer *out, int length, const struct decision *decision)
{
    char *at = resp_format_number(buffer_room(out, 7 * (size_t)RESP_MAX_NUMBER_LINE), '*', length);

    at = resp_format_number(at, ':', !decision->allowed);
    at = resp_format_number(at, ':', decision->has_limit ? (int64_t)decision->limit : NONE);
    at = resp_format_number(at, ':', decision->has_limit ? (int64_t)decision->remaining : NONE);
    at = can_retry(decision) ? resp_format_number(at, ':', seconds_up(decision->retry_after))
                             : mempcpy(at, ":-1\r\n", 5);
    return resp_format_number(at, ':', decision->has_limit ? seconds_up(decision->reset) : NONE);
}

static void write_check(struct buffer *out, const struct decision *decision, uint64_t resp3)
{
    char *at = start_reply(out, decision->ticket.length > 0 ? 8 : 7, decision);

    buffer_end_at(out,
                  resp_format_number(at, ':', (decision->delay + MILLISECOND - 1) / MILLISECOND));
    if (decision->rule)
        resp_add_text(out, text_of(decision->rule));
    else
        resp_add_null(out, resp3);
    if (decision->ticket.length > 0)
        resp_add_text(out, decision->ticket);
}

static void write_throttle(struct buffer *out, const struct decision *decision, uint64_t style)
{
    buffer_end_at(out, start_reply(out, 5, decision));
}

int resp_check(const struct resp_command *command, struct resp_request *request, struct error *err)
{
    if (command->count % 2 == 0)
        return fail(err, -EINVAL, "wrong number of arguments: every attribute needs a value");
    request->write = write_check;
    parameters_init(&request->parameters);
    for (size_t i = 1; i < command->count; i += 2)
        TRY(parameters_add(&request->parameters, command->words[i], command->words[i + 1], err));
    return 0;
}

static void write_settlement(struct buffer *out, enum settle_result result, uint64_t style)
{
    const char *error = settle_result_error(result);

    if (error)
        resp_add_error(out, result == SETTLE_FORGED ? "ERR" : "TRYAGAIN", error);
    else
        resp_add_number(out, ':', result == SETTLE_DONE);
}

int resp_settle(struct connection *connection, const struct resp_command *command,
                struct error *err)
{
    struct attribute attributes[REQUEST_MAX_ATTRIBUTES];
    struct settle_request request = {command->words[1], .attributes = attributes};

    if (command->count % 2)
        return fail(err, -EINVAL, "wrong number of arguments: every attribute needs a value");
    for (size_t i = 2; i < command->count; i += 2)
        attributes[request.attribute_count++] =
            (struct attribute){command->words[i], command->words[i + 1]};
    return settle_and_reply(connection, &request, write_settlement, 0, err);
}

static int read_number(struct text text, const char *name, uint64_t least, uint64_t most,
                       uint64_t *number, struct error *err)
{
    if (request_parse_cost(text, number, err) < 0 || *number < least || *number > most)
        return fail(err, -EINVAL, "%s must be a whole number from %s to %s", name,
                    count_words(least).text, count_words(most).text);
    return 0;
}

int resp_throttle(const struct resp_command *command, struct resp_request *request,
                  struct error *err)
{
    const struct text *words = command->words;
    uint64_t max_burst, count, seconds, cost = 1;

    TRY(read_number(words[2], "max_burst", 0, REQUEST_MAX_COST - 1, &max_burst, err));
    TRY(read_number(words[3], "count", 1, REQUEST_MAX_COST, &count, err));
    TRY(read_number(words[4], "period", 1, MAX_DURATION / SECOND, &seconds, err));
    if (command->count > 5)
        TRY(read_number(words[5], "quantity", 0, REQUEST_MAX_COST, &cost, err));
    request->write = write_throttle;
    request->throttle =
        (struct throttle){words[1], max_burst + 1, count, (nanos)seconds * SECOND, false};
    request->parameters.request =
        (struct request){.cost = cost, .max_wait = NEVER, .throttle = &request->throttle};
    return 0;
}

/* Every key has a bucket, if only a full one, so each counts as deleted. */
int resp_delete(struct connection *connection, const struct resp_command *command,
                struct error *err)
{
    for (size_t i = 1; i < command->count; i++)
        engine_forget_throttle(connection->pool->engine, command->words[i]);
    resp_add_number(connection_output(connection), ':', (int64_t)command->count - 1);
    return 0;
}
