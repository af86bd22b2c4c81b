#include "control/client.h"

#include <sys/socket.h>

#include "control/protocol.h"

/* A reload of the largest lists takes seconds. */
#define TIMEOUT (60 * SECOND)

static int fail_late(nanos wait, struct error *err)
{
    return fail(err, -ETIMEDOUT, "the daemon did not answer within %.0f s", seconds_of(wait));
}

static int connect_to(int fd, const char *path, nanos wait, struct error *err)
{
    struct timeval timeout = timeval_of(wait);
    struct sockaddr_un address;

    TRY(control_address(path, &address, err));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return 0;
    if (errno == ENOENT || errno == ECONNREFUSED)
        return fail(err, -ECONNREFUSED,
                    "no daemon is running at %s; start the service, or `rateweir run POLICY`",
                    path);
    if (errno == EAGAIN)
        return fail_late(wait, err);
    if (errno == EACCES)
        return fail(err, -EACCES, "%s is only for root, the daemon's user and its group; try sudo",
                    path);
    return fail_errno(err, "cannot reach the daemon at %s", path);
}

static int send_within(const char *socket_path, const json_t *request, struct text data, nanos wait,
                       FILE **out, struct error *err)
{
    AUTO_FREE char *json = must(json_dumps(request, JSON_COMPACT));
    AUTO_FREE char *line = xasprintf("%s\n", json);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return fail_errno(err, "cannot make a socket");

    AUTO_FCLOSE FILE *stream = must(fdopen(fd, "r"));
    TRY(connect_to(fd, socket_path, wait, err));
    if (strlen(line) > MAX_CONTROL_REQUEST)
        return control_fail_too_long(err);
    if (send(fd, line, strlen(line), MSG_NOSIGNAL) < 0 ||
        (data.length > 0 && send(fd, data.data, data.length, MSG_NOSIGNAL) < 0))
        return fail_errno(err, "cannot write to the daemon");
    *out = TAKE(stream);
    return 0;
}

static int receive_within(FILE *stream, nanos wait, json_t **result, struct error *err)
{
    AUTO_JSON *answer = json_loadf(stream, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL);

    if (!answer && ferror(stream) && errno == EAGAIN)
        return fail_late(wait, err);
    if (!answer)
        return fail(err, -EPIPE, "the daemon stopped before it answered");
    if (!json_object_get(answer, "result"))
        return fail(err, -EREMOTE, "%s", json_text_at(answer, "error"));
    *result = json_incref(json_object_get(answer, "result"));
    return 0;
}

int control_send(const char *socket_path, const json_t *request, FILE **stream, struct error *err)
{
    return send_within(socket_path, request, TEXT(""), TIMEOUT, stream, err);
}

int control_receive(FILE *stream, json_t **result, struct error *err)
{
    return receive_within(stream, TIMEOUT, result, err);
}

static int call(const char *socket_path, const json_t *request, struct text data, nanos wait,
                json_t **result, struct error *err)
{
    AUTO_FCLOSE FILE *stream = NULL;

    TRY(send_within(socket_path, request, data, wait, &stream, err));
    return receive_within(stream, wait, result, err);
}

int control_call(const char *socket_path, const json_t *request, json_t **result, struct error *err)
{
    return call(socket_path, request, TEXT(""), TIMEOUT, result, err);
}

int control_call_within(const char *socket_path, const json_t *request, nanos wait, json_t **result,
                        struct error *err)
{
    return call(socket_path, request, TEXT(""), wait, result, err);
}

int control_call_with_data(const char *socket_path, json_t *request, struct text data,
                           json_t **result, struct error *err)
{
    json_set_count(request, "data", data.length);
    return call(socket_path, request, data, TIMEOUT, result, err);
}
