/* What the nginx module reads from the daemon. However it is cut into reads, it means the same. */
#include "fuzz/rig.h"
#include "nginx-module/reply.h"

static bool is_within(struct text part, struct text whole)
{
    return part.data >= whole.data && part.length <= whole.length &&
           part.data + part.length <= whole.data + whole.length;
}

static void check_decision(const struct reply *reply, struct text bytes)
{
    REQUIRE(is_within(reply->rule, bytes) && is_within(reply->dry_run_rule, bytes));
    REQUIRE(is_within(reply->headers, bytes) && is_within(reply->body, bytes));
    REQUIRE(is_within(reply->ticket, bytes));
    for (struct text rest = reply->headers, name, value; reply_next_header(&rest, &name, &value);) {
        REQUIRE(name.length && is_within(name, reply->headers) && is_within(value, reply->headers));
        REQUIRE(!memchr(name.data, '\n', name.length) && !memchr(value.data, '\n', value.length));
    }
}

void fuzz(struct text input)
{
    struct reply reply;

    for (ssize_t used; (used = reply_parse(input, &reply)) > 0;) {
        struct text bytes = {input.data, used};

        REQUIRE(is_within(bytes, input));
        if (reply.kind == REPLY_DECISION)
            check_decision(&reply, bytes);
        else
            REQUIRE(is_within(reply.line, bytes));
        for (size_t cut = 0; cut < bytes.length; cut += 1 + cut / 256)
            REQUIRE(reply_parse((struct text){input.data, cut}, &reply) == 0);
        input = (struct text){input.data + used, input.length - used};
    }
}
