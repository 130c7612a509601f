"""A real OpenID provider, npm's oidc-provider, on a free port."""

import json
import secrets
import subprocess
import time
from pathlib import Path

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

AUDIENCE = "https://felix.example.org/"
SECRET = "a-clients-secret-0123456789"


class OidcProvider:
    """Change `accounts`, `clients`, `keys` or `token_life_s`, and then call `restart`.

    The client `machine` gets tokens by its own credentials, with `SECRET`. One is a JWT if a `resource` is asked for.
    """

    def __init__(self, scopes=("orders:read", "orders:write"), token_life_s=600):
        self.scopes, self.token_life_s = list(scopes), token_life_s
        self.accounts = {}
        """Claims by subject, or by the id of a client that asks for itself."""
        self.clients = []
        self.keys = {}
        """By id. The first one signs."""
        self.add_machine("machine")
        self.add_key()

    def __enter__(self):
        script = Path(__file__).with_name("oidc_provider.mjs")
        self._process = subprocess.Popen(["node", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.restart()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def restart(self):
        keys = [RSAAlgorithm.to_jwk(key, as_dict=True) | {"kid": kid} for kid, key in self.keys.items()]
        keys = [{name: value for name, value in key.items() if name != "key_ops"} for key in keys]
        settings = {name: getattr(self, name) for name in ("clients", "accounts", "scopes", "token_life_s")}
        print(json.dumps(settings | {"keys": keys}), file=self._process.stdin, flush=True)
        self.issuer = self._process.stdout.readline().strip()
        assert self.issuer, "oidc-provider did not start. scripts/setup-page installs it."
        self.token_url = f"{self.issuer}/token"

    def add_key(self):
        self.keys = {secrets.token_hex(4): rsa.generate_private_key(65537, 2048)} | self.keys

    def add_machine(self, client_id, **claims):
        grants = {"grant_types": ["client_credentials"], "response_types": [], "redirect_uris": []}
        self.clients.append({"client_id": client_id, "client_secret": SECRET, **grants})
        self.accounts[client_id] = claims

    def requests_to(self, path):
        """How many there have been, such as to `/token` or `/jwks`."""
        return httpx2.get(f"{self.issuer}/counts", trust_env=False).json().get(path, 0)

    def access_token(self, client_id="machine", audience=AUDIENCE, scope=""):
        asked = {"grant_type": "client_credentials", "resource": audience, "scope": scope}
        answer = httpx2.post(self.token_url, data=asked, auth=(client_id, SECRET), trust_env=False)
        return answer.raise_for_status().json()["access_token"]

    def signed(self, **claims):
        """Under its key, for claims that it would never issue itself. None leaves a claim out."""
        kid, key = next(iter(self.keys.items()))
        claims = {"iss": self.issuer, "aud": AUDIENCE, "sub": "somebody", "exp": time.time() + 600} | claims
        return jwt.encode({name: each for name, each in claims.items() if each is not None}, key, "RS256", {"kid": kid})

    def verified(self, token, audience=AUDIENCE):
        """A JWT's claims, as a server that takes this provider's tokens would check them."""
        key = self.keys[jwt.get_unverified_header(token)["kid"]].public_key()
        return jwt.decode(token, key, ["RS256"], audience=audience, issuer=self.issuer)
