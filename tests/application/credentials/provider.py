"""An identity provider and an API on loopback. Its tokens start with MARKER, as secrets do."""

import base64
import hashlib
import itertools
import json
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import RSAKey

CLIENT = {"client_id": "legate", "client_secret": "MARKER client/secret+1"}


@cache
def key(name):
    return RSAKey.generate_key(2048, {"kid": "one"})


class Provider(ThreadingHTTPServer):
    """`answers` replaces what a path answers, and `claims` what an ID token says."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.grants, self.calls, self.assertions, self.issued = [], [], [], []
        self.answers, self.claims = {}, {}
        self.codes, self.refresh_tokens, self.revoked = {}, set(), set()
        self.lifetime = 3600
        self.sign = lambda claims: jwt.encode({"alg": "RS256", "kid": "one"}, claims, key("idp"))
        self.open = threading.Event()
        self.open.set()
        self._numbers = itertools.count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.open.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client that gave up has closed its connection."""

    def account_key(self):
        return json.dumps(
            {
                "type": "service_account",
                "client_email": "robot@example.test",
                "private_key_id": "one",
                "private_key": key("account").as_pem(private=True).decode(),
                "token_uri": f"{self.url}/token",
            }
        )

    def consent(self, url, **instead):
        """Be the person at the consent page. Gives the URL that they are redirected to."""
        asked = dict(parse_qsl(urlsplit(url).query))
        code = f"MARKER-code-{next(self._numbers)}"
        self.codes[code] = asked
        query = {"state": asked["state"], **(instead or {"code": code})}
        return f"{asked['redirect_uri']}?{urlencode(query)}"

    def answer(self, path, headers, body):
        route = urlsplit(path).path
        if route == "/token":
            form = dict(parse_qsl(body))
            self.grants.append(form)
            self.open.wait()
        if route in self.answers:
            given = self.answers[route]
            return given(headers, body) if callable(given) else given
        match route:
            case "/token":
                return self._token(form, headers.get("Authorization", ""))
            case "/jwks":
                return 200, {"keys": [key("idp").as_dict(private=False)]}
            case "/userinfo":
                return 200, {"sub": "ann-at-idp", "email": "ann@example.test"}
            case "/.well-known/openid-configuration":
                paths = {"authorization_endpoint": "auth", "token_endpoint": "token"}
                urls = {k: f"{self.url}/{v}" for k, v in (paths | {"jwks_uri": "jwks"}).items()}
                return 200, {"issuer": self.url, **urls}
        self.calls.append({"path": path, **{k.lower(): v for k, v in headers.items()}})
        rejected = headers.get("Authorization", "").removeprefix("Bearer ") in self.revoked
        return 401 if rejected else 500 if route.endswith("/broken") else 200, self.calls[-1]

    def _token(self, form, authorization):
        grant, more = form["grant_type"], {}
        if grant == "urn:ietf:params:oauth:grant-type:jwt-bearer":
            try:
                public = RSAKey.import_key(key("account").as_pem(private=False))
                self.assertions.append(jwt.decode(form["assertion"], public, ["RS256"]))
            except JoseError:
                return 400, {"error": "invalid_grant", "error_description": "bad signature"}
        elif not _is_client(form, authorization):
            return 401, {"error": "invalid_client"}
        if grant == "authorization_code":
            asked = self.codes.pop(form["code"], None)
            if not (asked and _proves(form, asked)):
                return 400, {"error": "invalid_grant"}
            if "nonce" in asked:
                now = int(time.time())
                claims = {"iss": self.url, "sub": "ann-at-idp", "aud": "legate", "iat": now}
                claims |= {"exp": now + 600, "nonce": asked["nonce"], **self.claims}
                more["id_token"] = self.sign(claims)
        if grant == "refresh_token":
            if form["refresh_token"] not in self.refresh_tokens:
                return 400, {"error": "invalid_grant"}
            self.refresh_tokens.remove(form["refresh_token"])  # Each is good once.
        number = next(self._numbers)
        if grant in ("authorization_code", "refresh_token"):
            more["refresh_token"] = f"MARKER-refresh-{number}"
            self.refresh_tokens.add(more["refresh_token"])
        self.issued.append(f"MARKER-access-{number}")
        token = {"access_token": self.issued[-1], "token_type": "Bearer"}
        return 200, {**token, "expires_in": self.lifetime, **more}


def _is_client(form, authorization):
    pair = base64.b64decode(authorization.removeprefix("Basic ")).decode().split(":")
    given = [*map(unquote, pair)] if authorization else [form.get(field) for field in CLIENT]
    return given in ([*CLIENT.values()], ["public", None])


def _proves(form, asked):
    digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
    challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
    same_place = form["redirect_uri"] == asked["redirect_uri"]
    return same_place and (asked["code_challenge_method"], asked["code_challenge"]) == (
        "S256",
        challenge,
    )


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, answer = self.server.answer(self.path, self.headers, body)
        content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Echo", f"{self.path} {self.headers.get('Authorization')}")
        if status == 307:
            self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
