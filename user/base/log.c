#include "base/log.h"

#include <stdarg.h>

#include "base/memory.h"
#include "base/text.h"

static struct words line_start(int priority)
{
    if (getenv("JOURNAL_STREAM"))
        return words_printf("<%d>", priority);

    const char *label = priority == LOG_ERR ? "error: " : "";
    char stamp[sizeof "2000-01-01T00:00:00Z"];
    time_t now = time(NULL);
    struct tm parts;

    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &parts));
    return words_printf("%s %s", stamp, priority == LOG_WARNING ? "warning: " : label);
}

void log_line(int priority, const char *format, ...)
{
    char line[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);

    AUTO_FREE char *escaped = text_escape(text_of(line));
    fprintf(stderr, "%s%s\n", line_start(priority).text, escaped);
}
