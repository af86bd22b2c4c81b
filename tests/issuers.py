"""An identity provider's keys, and tokens that PyJWT signs with them."""

import base64
import json
import os

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

ISSUER, AUDIENCE = "https://id.example", "api"
SETTINGS = f'jwks_file: keys.json, issuer: "{ISSUER}", audience: {AUDIENCE}'
FAR = 4000000000
MAKERS = {"RS256": lambda: rsa.generate_private_key(65537, 2048),
          "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
          "EdDSA": ed25519.Ed25519PrivateKey.generate,
          "HS256": lambda: os.urandom(32)}


def base64url(content):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()


class Key:
    def __init__(self, algorithm, kid=None):
        self.algorithm, self.kid, self.private = algorithm, kid or algorithm, MAKERS[algorithm]()
        public = self.private if algorithm == "HS256" else self.private.public_key()
        written = jwt.algorithms.get_default_algorithms()[algorithm].to_jwk(public)
        self.jwk = dict(json.loads(written), kid=self.kid)

    def token(self, sub="alice", header=None, **claims):
        """A claim of None is left out."""
        claims = {"iss": ISSUER, "aud": AUDIENCE, "exp": FAR, "sub": sub, **claims}
        return jwt.encode({name: value for name, value in claims.items() if value is not None},
                          self.private, self.algorithm,
                          {"kid": self.kid} if header is None else header)


def jwks(*keys):
    return json.dumps({"keys": [key.jwk for key in keys]}, indent=2) + "\n"


def with_payload(token, **claims):
    """The same header and signature around other claims."""
    header, _, signature = token.split(".")
    payload = base64url({"iss": ISSUER, "aud": AUDIENCE, "exp": FAR, **claims})
    return f"{header}.{payload}.{signature}"
