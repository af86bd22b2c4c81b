/*
 * Serves the admin listener's reports. Making one delays decisions, by milliseconds under a large
 * policy, so requests for it are coalesced, with a pause between reports. A report is never older
 * than the request that it answers.
 */
#pragma once

#include "serve/http/http.h"

enum report { REPORT_METRICS, REPORT_HEALTH, REPORT_READINESS, REPORT_DASHBOARD, REPORTS };

/* Writes a report's body. False if it says that the daemon is failing. */
typedef bool report_writer(enum report report, const char *search, struct buffer *body,
                           void *context);

/* Before the event loop takes a request. */
void reports_use(report_writer *write, void *context);

/* Gives the connection's next reply, soon. `headers` is a constant: whole lines. Only requests
 * with the same `search`, which may be empty, share a report. */
void report_serve(struct connection *connection, enum report report, struct text search,
                  unsigned style, const char *headers);
