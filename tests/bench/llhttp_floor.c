/*
 * An empty HTTP server on llhttp and plain libevent events, as a floor: it parses each request,
 * looks at none of it, and sends a constant. Usage: llhttp_floor PORT
 */
#include <arpa/inet.h>
#include <err.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <llhttp.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

struct client {
    llhttp_t parser;
    struct event *readable;
};

static int on_request(llhttp_t *parser)
{
    static const char reply[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    const struct client *client = parser->data;

    return send(event_get_fd(client->readable), reply, sizeof(reply) - 1, MSG_NOSIGNAL) < 0 ? -1
                                                                                            : 0;
}

static void on_readable(int fd, short what, void *context)
{
    static char bytes[16384];
    struct client *client = context;
    ssize_t length = recv(fd, bytes, sizeof(bytes), 0);

    if (length > 0 && llhttp_execute(&client->parser, bytes, length) == HPE_OK)
        return;
    event_free(client->readable);
    close(fd);
    free(client);
}

static void on_accept(struct evconnlistener *listener, int fd, struct sockaddr *peer, int length,
                      void *base)
{
    static const llhttp_settings_t settings = {.on_message_complete = on_request};
    struct client *client = xcalloc(1, sizeof(*client));

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    llhttp_init(&client->parser, HTTP_REQUEST, &settings);
    client->parser.data = client;
    client->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, client);
    event_add(client->readable, NULL);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: llhttp_floor PORT");

    struct event_base *base = event_base_new();
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(strtol(argv[1], NULL, 10)),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    if (!evconnlistener_new_bind(base, on_accept, base, LEV_OPT_REUSEABLE, SOMAXCONN,
                                 (struct sockaddr *)&address, sizeof(address)))
        err(1, "listen");
    return event_base_dispatch(base);
}
