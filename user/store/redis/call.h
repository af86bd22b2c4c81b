/*
 * One run of a script, on whichever server has its slot. It follows redirections, and is sent again
 * only when a server has said that it did not run it.
 */
#pragma once

#include "store/redis/scripts.h"
#include "store/redis/servers.h"

enum call_result {
    CALL_ANSWERED,
    CALL_NOT_RUN,
    CALL_IN_DOUBT, /* it was sent, and nothing says whether it ran */
};

/* A command's words after the script's name: the number of keys, the keys, the arguments. */
struct arguments {
    struct evbuffer *bytes;
    size_t count;
};

struct arguments arguments_new(size_t key_count);
void arguments_add(struct arguments *arguments, struct text word);

/* `reply` is NULL unless it was answered. */
typedef void call_done(void *context, enum call_result result, const redisReply *reply);

/* Takes the arguments over. `done` is called once, from the event loop. */
void call_script(struct servers *servers, enum script script, unsigned slot,
                 struct arguments arguments, call_done *done, void *context);

/* Ends the calls that are waiting for another try. Closing the servers ends the others. */
void call_abandon_resting(struct servers *servers);
