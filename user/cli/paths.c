#include "cli/paths.h"

#include "base/memory.h"
#include "packet/pins.h"

#define SYSTEM_SOCKET "/run/rateweir/control.sock"
#define SYSTEM_PIN_DIR "/sys/fs/bpf/rateweir"
/* On the service's own bpffs, since only root may enter the system's. */
#define SERVICE_PIN_DIR "/run/rateweir/bpf/pins"
#define SYSTEM_STATE_DIR "/var/lib/rateweir"

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static char *default_state_dir(void)
{
    if (geteuid() != 0 && variable("XDG_STATE_HOME"))
        return xasprintf("%s/rateweir", variable("XDG_STATE_HOME"));
    if (geteuid() != 0 && variable("HOME"))
        return xasprintf("%s/.local/state/rateweir", variable("HOME"));
    return xstrdup(SYSTEM_STATE_DIR);
}

/* A service's user, or a container's, is given one such as /nonexistent or /. */
static bool names_own_directory(const char *name)
{
    return variable(name) && access(variable(name), W_OK) == 0;
}

static char *user_socket(const char *state_dir)
{
    AUTO_FREE char *usual = default_state_dir();
    bool has_home = variable("XDG_STATE_HOME") || names_own_directory("HOME");

    if (names_own_directory("XDG_RUNTIME_DIR"))
        return xasprintf("%s/rateweir/control.sock", variable("XDG_RUNTIME_DIR"));
    return xasprintf("%s/control.sock", state_dir && !has_home ? state_dir : usual);
}

static char *default_socket(const char *state_dir, bool serves)
{
    AUTO_FREE char *own = user_socket(state_dir);

    if (geteuid() != 0 && (serves || access(own, F_OK) == 0))
        return TAKE(own);
    return xstrdup(SYSTEM_SOCKET);
}

/* A filter that was attached by hand before the service first ran must stay within reach. */
static const char *default_pin_dir(void)
{
    size_t attached;

    if (access(SERVICE_PIN_DIR, F_OK) && errno != EACCES)
        return SYSTEM_PIN_DIR;
    free(pinned_interfaces(SYSTEM_PIN_DIR, &attached));
    return attached ? SYSTEM_PIN_DIR : SERVICE_PIN_DIR;
}

struct paths paths_choose(const char *socket, const char *pin_dir, const char *state_dir,
                          bool serves)
{
    socket = socket ?: variable("RATEWEIR_SOCKET");
    pin_dir = pin_dir ?: variable("RATEWEIR_PIN_DIR");
    state_dir = state_dir ?: variable("RATEWEIR_STATE_DIR");
    return (struct paths){.socket = socket ? xstrdup(socket) : default_socket(state_dir, serves),
                          .pin_dir = xstrdup(pin_dir ?: default_pin_dir()),
                          .state_dir = state_dir ? xstrdup(state_dir) : default_state_dir()};
}
