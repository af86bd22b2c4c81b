/* Whether the traffic to some services is a flood: a surge over what is usual, with a sign that no
 * crowd of real clients would show. */
#pragma once

#include "attack/observation.h"
#include "attack/population.h"

#define SIGN_TABLE(X)                                                                              \
    X(SIGN_REFUSED, "refused", "most of it is over a limit on its source, or is dropped outright") \
    X(SIGN_UNANSWERED, "no_handshake", "no connections follow its SYNs")                           \
    X(SIGN_UNCONNECTED, "no_connection", "its segments belong to no connection")                   \
    X(SIGN_ONE_OFF, "one_off_sources", "its sources send once and never again")                    \
    X(SIGN_UNUSUAL, "unusual_headers", "its headers differ from the usual ones")                   \
    X(SIGN_UNWANTED, "no_socket", "no socket takes it, and no such packets came before")

#define AS_SIGN(symbol, name, words) symbol,
enum sign { SIGN_TABLE(AS_SIGN) SIGNS };

/* Rates are in packets a second. */
struct circumstances {
    enum traffic_kind kind;
    nanos slice;       /* the length of the latest */
    double least_rate; /* of a flood */
    double usual_rate; /* of suspects */
    const struct population *usual;
    double follow_ups; /* for SYNs: how far other segments to their ports are over the usual */
    double first_rate; /* with nothing learned yet: the rate when the watch began */
};

/* The rate of suspects in the latest slice. */
double suspect_rate(const struct observations *set, nanos slice);
/* The latest suspects: one slice's, or more if those are few. */
struct population latest_suspects(const struct observations *set);

/* A bit for each sign; 0 if it is no flood. */
unsigned signs_of(const struct observations *set, const struct circumstances *circumstances);
