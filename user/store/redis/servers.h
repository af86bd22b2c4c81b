/*
 * Which server has which keys, and a link to each: one server, the master that Sentinels name, or a
 * Cluster's. A server that fails is asked nothing more until it has proved, unhurried, that it can
 * take writes again.
 */
#pragma once

#include "store/redis/link.h"

enum { SLOT_COUNT = 16384 };

struct server {
    struct servers *servers;
    struct link link;
    struct server_address address;
    enum server_state {
        SERVER_NEW, /* worth waiting for */
        SERVER_UP,
        SERVER_DOWN,
    } state;
    unsigned known_scripts; /* a bit for each */
    unsigned slot_count;
    nanos up_since, last_wanted;
    LIST_ENTRY(server) next;
};

struct servers {
    struct link_setup setup;
    LIST_HEAD(, server) all;
    struct server *owners[SLOT_COUNT];
    bool is_cluster;
    /* Asks who the owners are. */
    struct link scout;
    size_t scouted;        /* counts through those that it may ask */
    size_t scout_failures; /* in a row */
    bool is_asking, is_stale;
    /* Hears the channel. */
    struct link listener;
    char *channel;
    unsigned channel_slot;
    void (*heard)(void *context);
    void *heard_context;

    struct event *tick;
    nanos failed_at;
    char problem[320];                /* the last */
    LIST_HEAD(, script_call) resting; /* see call.h */
};

/* Starts connecting. The access is borrowed, and can be exchanged in `setup` for later links. */
struct servers *servers_open(struct link_setup setup);
void servers_close(struct servers *servers);

/* The slot of keys with this between their braces. */
unsigned servers_slot_of(const char *tag);

/* Whether one call may have keys of any slots. It is not known until a server has answered. */
static inline bool servers_are_one(const struct servers *servers)
{
    return servers->owners[0] && !servers->is_cluster;
}

enum server_state servers_state(const struct servers *servers, unsigned slot);

/* The server that a redirection's HOST:PORT means, coming from `from`; NULL if it is malformed. */
struct server *servers_named(struct server *from, const char *name);

/* Takes one server's word that a slot has moved, and asks about the others. */
void servers_move(struct servers *servers, unsigned slot, struct server *owner);

/* Stops using a server until it has been connected anew. */
void server_fail(struct server *server, const char *problem);

/* Why some keys are out of reach, or have been within the last moments; otherwise NULL. */
const char *servers_problem(const struct servers *servers);

/* Calls `heard` after messages on a channel, though some may be missed. */
void servers_listen(struct servers *servers, const char *channel, unsigned slot,
                    void (*heard)(void *context), void *context);
