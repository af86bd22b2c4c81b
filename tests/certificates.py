"""An authority and its certificates, for tests and benchmarks of the listeners' TLS."""

import ssl
import subprocess

ECDSA = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")


class Authority:
    def __init__(self, directory, name="ca"):
        self.directory = directory
        self.cert, self.key = self._request(name, ECDSA)

    def _request(self, name, kind, *options):
        cert, key = self.directory / f"{name}.crt", self.directory / f"{name}.key"
        subprocess.run(["openssl", "req", "-x509", "-newkey", *kind, "-nodes", "-subj",
                        f"/CN={name}", "-keyout", key, "-out", cert, *options],
                       check=True, capture_output=True)
        return str(cert), str(key)

    def issue(self, name, kind=ECDSA):
        """Returns the policy's settings for a certificate that is good for loopback."""
        cert, key = self._request(
            name, kind, "-CA", self.cert, "-CAkey", self.key,
            "-addext", "basicConstraints=CA:FALSE",
            "-addext", "subjectAltName=IP:127.0.0.1,DNS:rateweir.test")
        return {"cert_file": cert, "key_file": key}

    def client(self, identity=None):
        context = ssl.create_default_context(cafile=self.cert)
        if identity:
            context.load_cert_chain(identity["cert_file"], identity["key_file"])
        return context


def secured(stream, context):
    """Takes one of wire.py's streams through the handshake."""
    stream.reader.close()
    stream.socket = context.wrap_socket(stream.socket, server_hostname="127.0.0.1",
                                        suppress_ragged_eofs=False)
    stream.reader = stream.socket.makefile("rb")
    return stream
