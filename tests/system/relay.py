"""Stands between a client and the daemon, for a fault that a real restart has only by chance."""

import contextlib
import select
import socket
import socketserver
import threading


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        server, client = self.server, self.request
        with (socket.create_connection(("127.0.0.1", server.daemon_port)) as daemon,
              contextlib.suppress(ConnectionError)):
            while data := (source := select.select([client, daemon], [], [])[0][0]).recv(65536):
                if source is client and server.marker in data and not server.has_lost:
                    server.has_lost = True
                    return
                (daemon if source is client else client).sendall(data)


class LosesFirstCall(socketserver.ThreadingTCPServer):
    """Closes the first connection that sends `marker`, without passing that on."""

    daemon_threads = True

    def __init__(self, daemon_port, marker):
        super().__init__(("127.0.0.1", 0), Relay)
        self.daemon_port, self.marker, self.has_lost = daemon_port, marker, False
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
