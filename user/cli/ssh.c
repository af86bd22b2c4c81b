#include "cli/ssh.h"

#include <netinet/tcp.h>
#include <systemd/sd-login.h>

#include "base/address.h"
#include "base/file.h"
#include "base/memory.h"

enum { MAX_PROC_FILE = 4 << 20 };

struct clients {
    ip_address *addresses;
    size_t count;
};

/* The text after `key` in a file under /proc, whose entries end in `separator`. */
static char *proc_value(long pid, const char *file, char separator, const char *key)
{
    AUTO_FREE char *content = NULL;
    struct text rest = {0};
    struct error unused;

    file_read(words_printf("/proc/%ld/%s", pid, file).text, MAX_PROC_FILE, &content, &rest.length,
              &unused);
    for (rest.data = content; rest.data;) {
        struct text entry = text_cut(&rest, separator);

        if (entry.length > strlen(key) && text_starts_with(entry, text_of(key)))
            return xstrndup(entry.data + strlen(key), entry.length - strlen(key));
    }
    return NULL;
}

/* sudo takes SSH_CONNECTION out of the environment, but the shell above it still has it. */
char *ssh_own_connection(void)
{
    const char *own = getenv("SSH_CONNECTION");
    char *found = own ? xstrdup(own) : NULL;

    for (long pid = getpid(); pid > 1 && !found;) {
        AUTO_FREE char *parent = proc_value(pid, "status", '\n', "PPid:");

        found = proc_value(pid, "environ", '\0', "SSH_CONNECTION=");
        pid = parent ? strtol(parent, NULL, 10) : 0;
    }
    return found;
}

static bool read_client(const char *session, ip_address *client)
{
    AUTO_FREE char *service = NULL, *state = NULL, *host = NULL;

    if (sd_session_get_service(session, &service) < 0 ||
        sd_session_get_state(session, &state) < 0 || sd_session_get_remote_host(session, &host) < 0)
        return false;

    struct text rest = text_of(host);
    return strcmp(service, "sshd") == 0 && strcmp(state, "closing") != 0 &&
           address_parse(text_cut(&rest, '%'), client);
}

static struct clients find_clients(void)
{
    AUTO_FREE char **sessions = NULL;
    struct clients clients = {0};

    for (int i = sd_get_sessions(&sessions); i-- > 0;) {
        AUTO_FREE char *session = sessions[i];
        ip_address client;

        if (read_client(session, &client))
            *APPEND(clients.addresses, clients.count) = client;
    }
    return clients;
}

/* The kernel prints each four bytes of an address as a number of this machine's. */
static ip_address address_of_hex(const char *hex)
{
    uint32_t words[4] = {0};
    size_t count = strlen(hex) / 8;

    for (size_t i = 0; i < count; i++)
        words[4 - count + i] = (uint32_t)strtoul(words_printf("%.8s", hex + 8 * i).text, NULL, 16);
    return address_of_bytes(words) | (count == 1 ? IPV4_FIRST : 0);
}

static bool is_client(const struct clients *clients, ip_address address)
{
    for (size_t i = 0; i < clients->count; i++)
        if (clients->addresses[i] == address)
            return true;
    return false;
}

/* logind knows no ports, so every connection that root has with a client stands for sshd's. */
static void write_connections(FILE *out, const char *path, const struct clients *clients)
{
    AUTO_FCLOSE FILE *table = fopen(path, "re");
    char line[256], own[33], own_port[5], peer[33], peer_port[5], state[3], user[2];

    while (table && fgets(line, sizeof line, table)) {
        if (sscanf(line, "%*s %32[0-9A-F]:%4s %32[0-9A-F]:%4s %2s %*s %*s %*s %1s", own, own_port,
                   peer, peer_port, state, user) == 6 &&
            strtol(state, NULL, 16) == TCP_ESTABLISHED && user[0] == '0' &&
            is_client(clients, address_of_hex(peer)))
            fprintf(out, "%s %ld %s %ld\n", address_words(address_of_hex(peer)).text,
                    strtol(peer_port, NULL, 16), address_words(address_of_hex(own)).text,
                    strtol(own_port, NULL, 16));
    }
}

char *ssh_login_connections(void)
{
    struct clients clients = find_clients();
    char *connections = NULL;
    size_t length;

    if (!clients.count)
        return NULL;

    FILE *out = must(open_memstream(&connections, &length));
    write_connections(out, "/proc/net/tcp", &clients);
    write_connections(out, "/proc/net/tcp6", &clients);
    fclose(out);
    free(clients.addresses);
    return connections;
}
