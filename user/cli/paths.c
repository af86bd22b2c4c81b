#include "cli/paths.h"

#include "base/memory.h"

#define SYSTEM_SOCKET "/run/rateweir/control.sock"
#define SYSTEM_PIN_DIR "/sys/fs/bpf/rateweir"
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

static char *default_socket(bool serves)
{
    AUTO_FREE char *state_dir = default_state_dir();
    AUTO_FREE char *own = variable("XDG_RUNTIME_DIR")
                              ? xasprintf("%s/rateweir/control.sock", variable("XDG_RUNTIME_DIR"))
                              : xasprintf("%s/control.sock", state_dir);

    if (geteuid() != 0 && (serves || access(own, F_OK) == 0))
        return TAKE(own);
    return xstrdup(SYSTEM_SOCKET);
}

struct paths paths_choose(const char *socket, const char *pin_dir, const char *state_dir,
                          bool serves)
{
    socket = socket ?: variable("RATEWEIR_SOCKET");
    pin_dir = pin_dir ?: variable("RATEWEIR_PIN_DIR");
    state_dir = state_dir ?: variable("RATEWEIR_STATE_DIR");
    return (struct paths){.socket = socket ? xstrdup(socket) : default_socket(serves),
                          .pin_dir = xstrdup(pin_dir ?: SYSTEM_PIN_DIR),
                          .state_dir = state_dir ? xstrdup(state_dir) : default_state_dir()};
}
