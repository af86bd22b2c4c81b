#include "cli/command.h"

#include <getopt.h>

#include "cli/output.h"
#include "cli/paths.h"
#include "control/client.h"
#include "policy/syntax/quantity.h"

enum { SOCKET, PIN_DIR, STATE_DIR, JSON, HELP, COMMON_OPTIONS };

static const struct command_option common_options[COMMON_OPTIONS] = {
    [SOCKET] = {"socket", "PATH", "the control socket (or RATEWEIR_SOCKET)"},
    [PIN_DIR] = {"pin-dir", "DIR", "where the filter is pinned, on bpffs (or RATEWEIR_PIN_DIR)"},
    [STATE_DIR] = {"state-dir", "DIR", "where state is saved (or RATEWEIR_STATE_DIR)"},
    [JSON] = {"json", NULL, "print JSON, for scripts"},
    [HELP] = {"help", NULL, "show this help"},
};

/* Keeps getopt's codes for options clear of its codes for letters. */
enum { FIRST_CODE = 256 };

/* `letters` gets the short forms after what it holds. */
static void describe_options(const struct command *command, struct option *described, char *letters)
{
    for (int i = 0; i < COMMON_OPTIONS + MAX_OPTIONS; i++) {
        const struct command_option *option =
            i < COMMON_OPTIONS ? &common_options[i] : &command->options[i - COMMON_OPTIONS];

        described[i] = (struct option){
            option->name, option->value ? required_argument : no_argument, NULL, FIRST_CODE + i};
    }
    for (int i = 0; i < MAX_OPTIONS; i++)
        if (command->letters[i])
            sprintf(strchr(letters, '\0'), "%c:", command->letters[i]);
}

/* An item that is pasted from a policy's list starts with "- ", and is no option. */
static void drop_list_marks(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (string_after(argv[i], "- "))
            argv[i][0] = ' ';
}

int command_position(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (argv[i][0] != '-')
            return i;
        for (int j = 0; j < COMMON_OPTIONS; j++) {
            if (common_options[j].value && argv[i][1] &&
                strcmp(argv[i] + 2, common_options[j].name) == 0) {
                i++;
                break;
            }
        }
    }
    return 0;
}

int invocation_parse(struct invocation *invocation, int argc, char **argv, bool *wants_help,
                     struct error *err)
{
    const struct command *command = invocation->command;
    struct option described[COMMON_OPTIONS + MAX_OPTIONS + 1] = {0};
    const char *values[COMMON_OPTIONS + MAX_OPTIONS] = {0};
    char letters[2 * MAX_OPTIONS + sizeof ":h"] = ":h";

    describe_options(command, described, letters);
    drop_list_marks(argc, argv);
    for (int code; (code = getopt_long(argc, argv, letters, described, NULL)) != -1;) {
        if (code == ':')
            return fail(err, -EUSAGE, "%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt && optopt < FIRST_CODE)
            return fail(err, -EUSAGE, "%s has no option -%c", command->name, optopt);
        if (code == '?')
            return fail(err, -EUSAGE, "%s has no option %s", command->name, argv[optind - 1]);
        for (int i = 0; i < MAX_OPTIONS; i++)
            if (code == command->letters[i])
                code = FIRST_CODE + COMMON_OPTIONS + i;
        /* As from a shell variable that is not set. */
        if (optarg && !*optarg)
            return fail(err, -EUSAGE, "--%s needs a value", described[code - FIRST_CODE].name);
        values[code == 'h' ? HELP : code - FIRST_CODE] = optarg ? optarg : "";
    }
    memcpy(invocation->options, values + COMMON_OPTIONS, sizeof invocation->options);
    invocation->arguments = argv + optind;
    invocation->count = argc - optind;
    invocation->json = values[JSON];
    invocation->paths = paths_choose(values[SOCKET], values[PIN_DIR], values[STATE_DIR],
                                     strcmp(command->name, "run") == 0);
    *wants_help = values[HELP];
    if (!*wants_help && invocation->count < command->least_arguments)
        return fail(err, -EUSAGE, "%s needs %s", command->name, command->arguments);
    if (!*wants_help && invocation->count > command->most_arguments)
        return fail(err, -EUSAGE, "%s does not take \"%s\"", command->name,
                    invocation->arguments[command->most_arguments]);
    return 0;
}

void invocation_clear(struct invocation *invocation)
{
    free(invocation->paths.socket);
    free(invocation->paths.pin_dir);
    free(invocation->paths.state_dir);
}

static void print_options(const struct command_option *options, size_t count)
{
    for (size_t i = 0; i < count && options[i].name; i++)
        printf("  %-26s %s\n",
               words_printf("--%s %s", options[i].name, options[i].value ?: "").text,
               options[i].help);
}

void command_print_common_options(void)
{
    print_options(common_options, COMMON_OPTIONS);
}

void command_print_help(const struct command *command)
{
    printf("Usage: rateweir %s [OPTIONS] %s\n\n%s\n\nOptions:\n", command->name,
           command->arguments ?: "", command->summary);
    print_options(command->options, MAX_OPTIONS);
    command_print_common_options();
    if (command->examples)
        printf("\nExamples:\n%s", command->examples);
}

int invocation_duration(const struct invocation *invocation, int option, nanos least,
                        nanos *duration, struct error *err)
{
    const char *name = invocation->command->options[option].name;

    if (!invocation->options[option])
        return 0;
    if (duration_parse(invocation->options[option], duration, err))
        return fail_within(err, -EUSAGE, "--%s", name);
    if (*duration < least)
        return fail(err, -EUSAGE, "--%s must be at least %s", name, duration_words(least).text);
    return 0;
}

int invocation_count(const struct invocation *invocation, int option, uint64_t least, uint64_t most,
                     uint64_t *count, struct error *err)
{
    const char *text = invocation->options[option];

    if (text && (count_parse(text, count, err) || *count < least || *count > most))
        return fail(err, -EUSAGE, "--%s must be a number from %s to %s",
                    invocation->command->options[option].name, count_words(least).text,
                    count_words(most).text);
    return 0;
}

void invocation_print(const struct invocation *invocation, const json_t *result,
                      void (*print)(const json_t *result))
{
    if (!invocation->json) {
        print(result);
        complain_of_warning(result);
        return;
    }
    json_dumpf(result, stdout, JSON_STYLE | JSON_ENSURE_ASCII | JSON_INDENT(2));
    putchar('\n');
}

int invocation_call(const struct invocation *invocation, json_t *request,
                    void (*print)(const json_t *result), struct error *err)
{
    AUTO_JSON *owned = request, *result = NULL;

    if (!owned)
        return fail_not_utf8(err);
    TRY(control_call(invocation->paths.socket, owned, &result, err));
    invocation_print(invocation, result, print);
    return 0;
}
