/* Finds SSH connections, in the form of `struct safeguards`. Each returns a string to free, or
 * NULL. */
#pragma once

/* The one that this command came through, even by way of sudo. */
char *ssh_own_connection(void);

/* Those of everyone who is logged in, as far as systemd-logind knows them. */
char *ssh_login_connections(void);
