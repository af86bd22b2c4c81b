/* The subcommand interface: parses the command line, prints help, and calls the daemon. */
#pragma once

#include "base/json.h"
#include "daemon/daemon.h"

/* The code of an error in the command line, which ends in exit status 2. */
enum { EUSAGE = 4000 };

/* For an argument of which jansson will make no string. */
static inline int fail_not_utf8(struct error *err)
{
    return fail(err, -EUSAGE, "an argument is not UTF-8 text");
}

enum { MAX_OPTIONS = 6 };

struct command_option {
    const char *name;
    const char *value; /* its placeholder in the help; NULL for a flag */
    const char *help;
};

struct invocation {
    const struct command *command;
    char **arguments;
    int count;
    const char *options[MAX_OPTIONS]; /* by index in the command; "" for a flag; NULL if absent */
    bool json;
    struct paths paths;
};

struct command {
    const char *name;
    const char *arguments; /* for the help: "[POLICY]" */
    const char *summary;
    const char *examples; /* lines for the help, or NULL */
    int least_arguments, most_arguments;
    struct command_option options[MAX_OPTIONS];
    char letters[MAX_OPTIONS]; /* the short forms of some that take a value */
    int (*run)(const struct invocation *invocation, struct error *err);
};

/* Reads the words that follow the program's name, with the command's own name taken out. */
int invocation_parse(struct invocation *invocation, int argc, char **argv, bool *wants_help,
                     struct error *err);
void invocation_clear(struct invocation *invocation);

/* Where the command's name stands among the words, or 0 if there is none. */
int command_position(int argc, char **argv);

void command_print_help(const struct command *command);
void command_print_common_options(void);

/* An option's duration, from `least` up; `*duration` is left alone if the option is absent. */
int invocation_duration(const struct invocation *invocation, int option, nanos least,
                        nanos *duration, struct error *err);

/* The same for a whole number. */
int invocation_count(const struct invocation *invocation, int option, uint64_t least, uint64_t most,
                     uint64_t *count, struct error *err);

/* Sends `request`, which it releases, to the daemon. A NULL request, as json_pack makes of text
 * that is not UTF-8, is a usage error. With --json the result is printed as it is, and otherwise by
 * `print`. */
int invocation_call(const struct invocation *invocation, json_t *request,
                    void (*print)(const json_t *result), struct error *err);

/* Prints a result in the same way. */
void invocation_print(const struct invocation *invocation, const json_t *result,
                      void (*print)(const json_t *result));
