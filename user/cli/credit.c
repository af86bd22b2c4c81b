#include <inttypes.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "policy/syntax/quantity.h"

enum { OPTION_LIMIT, OPTION_KEY };

static void print(const json_t *credit)
{
    say("%s %s %s more of %s%s%s.", json_flag_at(credit, "repeated") ? "Had already given" : "Gave",
        json_text_at(credit, "customer"), count_at(credit, "amount").text,
        json_text_at(credit, "limit"), *json_text_at(credit, "expires_at") ? ", until " : "",
        json_text_at(credit, "expires_at"));
}

static int run(const struct invocation *invocation, struct error *err)
{
    uint64_t amount, random;

    if (count_parse(invocation->arguments[1], &amount, err) < 0)
        return fail_within(err, -EUSAGE, "AMOUNT");
    arc4random_buf(&random, sizeof random);

    struct words fresh = words_printf("command-%016" PRIx64, random);
    return invocation_call(invocation,
                           json_pack("{ss ss sI ss* ss}", "command", "credit", "customer",
                                     invocation->arguments[0], "amount", (json_int_t)amount,
                                     "limit", invocation->options[OPTION_LIMIT], "idempotency_key",
                                     invocation->options[OPTION_KEY] ?: fresh.text),
                           print, err);
}

const struct command credit_command = {
    .name = "credit",
    .arguments = "CUSTOMER AMOUNT",
    .summary = "top a customer's quota up for this period",
    .least_arguments = 2,
    .most_arguments = 2,
    .options =
        {
            [OPTION_LIMIT] = {"limit", "NAME", "the limit, if there are several"},
            [OPTION_KEY] = {"key", "TEXT", "an idempotency key: a repeat with it gives no more"},
        },
    .run = run,
};
