#include "control/protocol.h"

#include <string.h>
#include <sys/socket.h>

int control_address(const char *path, struct sockaddr_un *address, struct error *err)
{
    size_t length = strlen(path);

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (length >= sizeof address->sun_path)
        return fail(err, -ENAMETOOLONG, "the socket path %s is longer than %zu bytes", path,
                    sizeof address->sun_path - 1);
    memcpy(address->sun_path, path, length);
    return 0;
}
