#include "cli/safeguards.h"

#include "base/file.h"
#include "cli/output.h"

enum { MAX_PROC_FILE = 4 << 20 };

/* The text after `key` in a file under /proc, whose entries end in `separator`. */
static bool proc_value(long pid, const char *file, char separator, const char *key,
                       struct words *value)
{
    AUTO_FREE char *content = NULL;
    struct text rest = {0};
    struct error unused;

    file_read(words_printf("/proc/%ld/%s", pid, file).text, MAX_PROC_FILE, &content, &rest.length,
              &unused);
    for (rest.data = content; rest.data;) {
        struct text entry = text_cut(&rest, separator);

        if (entry.length > strlen(key) && memcmp(entry.data, key, strlen(key)) == 0) {
            *value =
                words_printf("%.*s", (int)(entry.length - strlen(key)), entry.data + strlen(key));
            return true;
        }
    }
    return false;
}

/* sudo takes SSH_CONNECTION out of the environment, but the shell above it still has it. */
static const char *ssh_connection(void)
{
    static struct words connection;
    struct words parent;

    for (long pid = getpid(); pid > 1; pid = strtol(parent.text, NULL, 10)) {
        if (proc_value(pid, "environ", '\0', "SSH_CONNECTION=", &connection))
            return connection.text;
        if (!proc_value(pid, "status", '\n', "PPid:", &parent))
            break;
    }
    return NULL;
}

int safeguards_read(const struct invocation *invocation, struct safeguards *safeguards,
                    struct error *err)
{
    *safeguards = (struct safeguards){0};
    if (!invocation->options[OPTION_FORCE])
        safeguards->ssh_connection = getenv("SSH_CONNECTION") ?: ssh_connection();
    return invocation_duration(invocation, OPTION_REVERT_AFTER, 100 * MILLISECOND,
                               &safeguards->revert_after, err);
}

int safeguards_add(const struct invocation *invocation, json_t *request, struct error *err)
{
    struct safeguards safeguards;

    TRY(safeguards_read(invocation, &safeguards, err));
    json_object_set_new(request, "revert_after", json_real(seconds_of(safeguards.revert_after)));
    json_object_set_new(request, "ssh", json_string(safeguards.ssh_connection));
    return 0;
}

void safeguards_print(const json_t *result)
{
    if (json_object_get(result, "reverts_in"))
        say("On trial: undone in %.0f s unless you run `rateweir confirm`.",
            json_number_at(result, "reverts_in"));
}
