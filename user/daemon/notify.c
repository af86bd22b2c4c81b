#include "daemon/notify.h"

#include <systemd/sd-daemon.h>

#include "base/memory.h"
#include "base/text.h"

static bool is_silent;

void notify_running(const char *path, const struct error *refusal)
{
    AUTO_FREE char *status =
        refusal ? xasprintf("Running %s as it was before; refused: %s", path, refusal->text)
                : xasprintf("Running %s", path);
    /* A line break would start another assignment. */
    AUTO_FREE char *escaped = text_escape(text_of(status));

    if (!is_silent)
        sd_notifyf(false, "READY=1\nSTATUS=%s", escaped);
}

void notify_stopping(void)
{
    if (!is_silent)
        sd_notify(false, "STOPPING=1\nSTATUS=");
}

void notify_no_more(void)
{
    is_silent = true;
}
