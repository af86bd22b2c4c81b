/* The calls of `listen.api`, and the command that each one is. */
#pragma once

#include "base/json.h"
#include "serve/http/http.h"

struct api_field {
    const char *name;
    json_type type; /* JSON_NULL for one that a reply has, and that may be sent back */
};

struct api_route {
    llhttp_method_t method;
    const char *path; /* a star stands for the `id` */
    const char *command;
    const char *id;                 /* the field that the star is */
    const struct api_field *fields; /* of the body, or for GET and DELETE of the query */
    bool takes_attributes;          /* any other parameter is one */
    /* Optional: these bridge what a call has and the command has not. */
    int (*prepare)(const struct http_request *request, json_t *command, struct error *err);
    json_t *(*reshape)(json_t *result); /* returns a part of it */
};

/* Ends with one that has no path. */
extern const struct api_route api_routes[];
