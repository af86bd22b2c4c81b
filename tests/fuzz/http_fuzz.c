/* What a client sends to `listen.http`, and to `listen.admin`. */
#include "fuzz/talk.h"
#include "serve/http/reports.h"

static bool write_nothing(enum report report, const char *search, struct buffer *body,
                          void *context)
{
    return true;
}

void fuzz(struct text input)
{
    AUTO_FREE char *text = xstrndup(input.data, input.length);

    reports_use(write_nothing, NULL);

    CLEANUP(buffer_free) struct buffer admin = talk(&admin_protocol, input, input.length);
    /* A client is told to continue only if its body has yet to come. */
    if (strcasestr(text, "100-continue")) {
        CLEANUP(buffer_free) struct buffer replies = talk(&http_protocol, input, 1);
        return;
    }
    talk_both_ways(&http_protocol, input);
}
