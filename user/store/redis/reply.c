#include "store/redis/reply.h"

#include "base/memory.h"

/* The largest reply lists a Cluster's slots one by one. */
enum {
    MOST_ELEMENTS = 16384,
    MOST_DEPTH = 6,
};

#if HIREDIS_MAJOR < 1
typedef int element_count;
#else
typedef size_t element_count;
#endif

static const redisReplyObjectFunctions *usual;

/* hiredis allocates for whatever length is claimed, and frees nested arrays by recursion. */
static void *new_array(const redisReadTask *task, element_count count)
{
    int depth = 0;

    for (const redisReadTask *outer = task; outer; outer = outer->parent)
        depth++;
    return count <= MOST_ELEMENTS && depth <= MOST_DEPTH ? usual->createArray(task, count) : NULL;
}

redisReader *reply_reader_new(void)
{
    static redisReplyObjectFunctions bounded;
    redisReader *reader = must(redisReaderCreate());

    usual = EXCHANGE(reader->fn, &bounded);
    bounded = *usual;
    bounded.createArray = new_array;
    return reader;
}

long long reply_number(const redisReply *reply)
{
    if (reply && reply->type == REDIS_REPLY_INTEGER)
        return reply->integer;
    return strtoll(reply_text(reply), NULL, 10);
}

const char *reply_field(const redisReply *reply, const char *name)
{
    for (size_t i = 0; reply_at(reply, i); i += 2)
        if (strcmp(reply_text(reply_at(reply, i)), name) == 0)
            return reply_text(reply_at(reply, i + 1));
    return "";
}
