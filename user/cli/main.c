#include "cli/commands.h"
#include "cli/output.h"

/* In the order of the help. The first is what no command at all means. */
static const struct command *const commands[] = {
    &status_command,  &init_command,   &run_command,      &check_command,   &reload_command,
    &confirm_command, &detach_command, &ban_command,      &unban_command,   &bans_command,
    &rule_command,    &tier_command,   &customer_command, &credit_command,  &usage_command,
    &explain_command, &reset_command,  &top_command,      &attacks_command, &capture_command,
    &replay_command,  &follow_command,
};

static void print_help(void)
{
    puts("Usage: rateweir [COMMAND] [OPTIONS]\n\n"
         "Limits packets at XDP and requests for proxies and applications, from one policy.\n\n"
         "Commands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-32s %s\n",
               words_printf("%s %s", commands[i]->name, commands[i]->arguments ?: "").text,
               commands[i]->summary);
    puts("\nOptions:");
    command_print_common_options();
    printf("  %-26s %s\n", "--version", "show the version");
    puts("\n`rateweir COMMAND --help` shows a command's own options.\n"
         "Exit status: 0 done, 1 failed, 2 wrong usage.");
}

static int find_command(const char *name, const struct command **command, struct error *err)
{
    const char *names[COUNT_OF(commands)];

    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        names[i] = commands[i]->name;
        if (strcmp(name, names[i]) == 0) {
            *command = commands[i];
            return 0;
        }
    }

    if (strcmp(name, "start") == 0 || strcmp(name, "stop") == 0 || strcmp(name, "restart") == 0)
        return fail(err, -EUSAGE,
                    "there is no command \"%s\": use `systemctl %s rateweir` for the service, and "
                    "`rateweir detach` to take the packet filter off",
                    name, name);

    const char *nearest = keyword_nearest(name, names, COUNT_OF(names));
    if (nearest)
        return fail(err, -EUSAGE, "unknown command \"%s\"; did you mean \"%s\"?", name, nearest);
    return fail(err, -EUSAGE, "unknown command \"%s\"", name);
}

/* `named` is the command that the words name, or NULL. */
static int show_help(const struct command *named)
{
    if (named)
        command_print_help(named);
    else
        print_help();
    return 0;
}

static int run(int argc, char **argv, const struct command **named, struct error *err)
{
    CLEANUP(invocation_clear) struct invocation invocation = {0};
    int position = command_position(argc, argv);
    bool wants_help;

    if (argc > 1 && strcmp(argv[1], "--version") == 0) {
        puts("rateweir " RATEWEIR_VERSION);
        return 0;
    }
    if (position && strcmp(argv[position], "help") == 0) {
        if (position + 1 < argc)
            TRY(find_command(argv[position + 1], named, err));
        return show_help(*named);
    }
    if (position) {
        TRY(find_command(argv[position], named, err));
        memmove(argv + position, argv + position + 1, (size_t)(argc - position) * sizeof *argv);
        argc--;
    }
    invocation.command = *named ?: commands[0];
    TRY(invocation_parse(&invocation, argc, argv, &wants_help, err));
    return wants_help ? show_help(*named) : invocation.command->run(&invocation, err);
}

int main(int argc, char **argv)
{
    const struct command *named = NULL;
    struct error err;
    int code = run(argc, argv, &named, &err);

    if (code == 0 && (fflush(stdout) || ferror(stdout)))
        code = fail_errno(&err, "cannot write the output");
    if (code == 0)
        return 0;
    complain("rateweir: %s", err.text);
    if (code != -EUSAGE)
        return 1;
    complain("See `rateweir %s%s--help`.", named ? named->name : "", named ? " " : "");
    return 2;
}
