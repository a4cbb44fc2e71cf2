"""A stand-in for every model provider, which checks each call's credential."""

import base64
import calendar
import collections
import copy
import hashlib
import http.server
import itertools
import json
import os
import re
import secrets
import socket
import ssl
import subprocess
import sys
import time
from urllib.parse import parse_qsl

import pytest

from support.harness import REPOSITORY, need
from support.provider_replies import JSON, encode, reply_to
from support.servers import Server

SDKS = REPOSITORY / ".tools" / "sdks"

# All made up. Some have characters that a URL or JSON would escape.
API_KEY = "sk-ant-made-up-4f1c9be27d60a853"
BEARER = "made-up-bearer/71d0+c3a95e4b=="
OAUTH_TOKEN = "sk-ant-oat-made-up-0b7e52d9c1f6"
IDENTITY = "made-up.identity-93ac61f0.e75d28"
REFRESH_TOKEN = "made-up-refresh-5d82f7a04c19"
AWS_KEY_ID = "AKIDMADEUP0000000001"
AWS_SECRET = "made/up+aws/secret0a6f3d91c7e25b48d0f1a2"
AWS_SESSION = "made/up+session/token28c4e9f17b03=="
OPENAI_KEY = "sk-made-up-openai-c60e83b5a9d4"
GEMINI_KEY = "made-up-gemini-7c1e94b0d35a"
AZURE_KEY = "made-up-azure-e29a5f61c7b3"
CODEX_TOKEN = "at-made-up-codex-41d7b90e6a2c"

PROJECT, ACCOUNT = "test-project", "agent@test-project.iam.gserviceaccount.com"
GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"
JWT_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
OAUTH_BETA = "oauth-2025-04-20"
HOSTS = [
    "api.anthropic.com",
    "api.openai.com",
    "bedrock-runtime.us-east-1.amazonaws.com",
    "bedrock-runtime.eu-west-3.amazonaws.com",
    "bedrock-runtime.us-gov-west-1.amazonaws.com",
    "bedrock-runtime.eusc-de-east-1.amazonaws.eu",
    "bedrock-runtime.us-isob-east-1.sc2s.sgov.gov",
    "bedrock-mantle.us-east-1.api.aws",
    "aiplatform.googleapis.com",
    "aiplatform.eu.rep.googleapis.com",
    "us-east5-aiplatform.googleapis.com",
    "oauth2.googleapis.com",
    "cloudresourcemanager.googleapis.com",
    "sts.googleapis.com",
    "iamcredentials.googleapis.com",
    "bedrock-runtime-fips.us-east-1.amazonaws.com",
    "generativelanguage.googleapis.com",
    "test.openai.azure.com",
    "chatgpt.com",
    "openrouter.ai",
    "gateway.example",
]

_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_addresses = (f"127.{100 + _worker}.{n // 250}.{1 + n % 250}" for n in itertools.count())


def need_sdks():
    if not (SDKS / "installed").exists():
        pytest.skip("scripts/install-model-sdks has not run")


class Keys:
    """A test CA, certificates for HOSTS and for another name, and a service account's key."""

    def __init__(self, folder):
        need("openssl")
        self.folder = folder
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
        leaf = f"{new} -subj /CN=leaf -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
        names = ",".join(f"DNS:{host}" for host in HOSTS)
        script = f"""
            {new} -keyout ca.key -out ca.pem -subj '/CN=Test CA' -addext keyUsage=keyCertSign
            {leaf} -keyout right.key -out right.pem -addext subjectAltName={names}
            {leaf} -keyout misnamed.key -out misnamed.pem -addext subjectAltName=DNS:other.example
            {new} -keyout unsigned.key -out unsigned.pem -subj /CN=x -addext subjectAltName={names}
            openssl genpkey -algorithm RSA -out account.key
        """
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
        self.ca, self.account = folder / "ca.pem", (folder / "account.key").read_text()
        self.ca.chmod(0o644)

    def context(self, name):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / f"{name}.pem", self.folder / f"{name}.key")
        context.sni_callback = lambda connection, name, _: setattr(connection, "asked_for", name)
        return context

    def claims_of(self, jwt):
        """Those of a JWT that the service account signed with RS256, or else None."""
        head, claims, signature = (base64.urlsafe_b64decode(p + "==") for p in jwt.split("."))
        file = self.folder / secrets.token_hex(8)
        file.write_bytes(signature)
        done = subprocess.run(
            ["openssl", "dgst", "-sha256", "-prverify", "account.key", "-signature", file],
            input=jwt.rpartition(".")[0].encode(),
            cwd=self.folder,
            capture_output=True,
        )
        is_signed = done.returncode == 0 and json.loads(head)["alg"] == "RS256"
        return json.loads(claims) if is_signed else None


def is_signed_for_aws(call, session):
    """Whether botocore arrives at the same signature from what was received."""
    if str(SDKS / "python") not in sys.path:
        sys.path.append(str(SDKS / "python"))
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    form = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
    key_id, scope, names, signature = re.fullmatch(form, call.headers["authorization"]).groups()
    request = AWSRequest(call.command, f"https://{call.host}{call.path}", data=call.body)
    for name, value in call.headers.items():
        if name.lower() in names.split(";"):
            request.headers[name] = value
        elif name.lower() == "host" or name.lower().startswith("x-amz-"):
            return False
    request.context["timestamp"] = call.headers["x-amz-date"]
    region = call.host.split(".")[1] if call.host.endswith("amazonaws.com") else "us-east-1"
    service = "bedrock-mantle" if call.host.startswith("bedrock-mantle.") else "bedrock"
    signer = SigV4Auth(Credentials(AWS_KEY_ID, AWS_SECRET), service, region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    signed_at = calendar.timegm(time.strptime(call.headers["x-amz-date"], "%Y%m%dT%H%M%SZ"))
    return (
        (key_id, scope) == (AWS_KEY_ID, signer.credential_scope(request))
        and signature == signer.signature(text, request)
        and call.headers["x-amz-content-sha256"] in (None, hashlib.sha256(call.body).hexdigest())
        and call.headers["x-amz-security-token"] == session
        and abs(signed_at - time.time()) < 300
    )


class Call(http.server.BaseHTTPRequestHandler):
    """One request, and the ways to answer it. Its `server` is the Providers."""

    protocol_version = "HTTP/1.1"

    def serve(self):
        self.host = self.headers["host"]
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.answer(copy.copy(self))

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass

    def json(self):
        return json.loads(self.body or "{}")

    def begin(self, status, headers):
        lines = [f"HTTP/1.1 {status} Status", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
        self.wfile.write("\r\n".join(lines).encode())

    def send(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else encode(body)
        self.begin(status, {"content-type": JSON, "content-length": len(body)} | (headers or {}))
        self.wfile.write(body)

    def stream(self, content_type, pieces, headers=None):
        """Sends each piece as soon as the iterable gives it."""
        framing = {"content-type": content_type, "transfer-encoding": "chunked"}
        self.begin(200, framing | (headers or {}))
        for piece in itertools.chain(pieces, [b""]):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def as_usual(self):
        content_type, reply = reply_to(self.path.partition("?")[0], self.json())
        if content_type == JSON:
            self.send(200, reply)
        else:
            self.stream(content_type, reply)

    def hang_up(self):
        raise ConnectionAbortedError


class Providers:
    """Serves HOSTS on port 443 of a loopback address of its own, and without TLS on `plain`.

    `calls` are the requests with a good credential, `rejected` those without, and `exchanges`
    those for a token or for permissions. A function in `hooks` answers one call in place of the
    usual reply, and one in `exchange_hooks` every request whose path ends as its key does.
    """

    def __init__(self, keys):
        self.keys, self.context, self.address = keys, keys.context("right"), next(_addresses)
        self.calls, self.rejected, self.exchanges = [], [], []
        self.hooks, self.exchange_hooks = collections.deque(), {}
        self.identity, self.refresh_token, self.aws_session = IDENTITY, REFRESH_TOKEN, None
        self.tokens, self.issued, self.lifetime = {OAUTH_TOKEN}, [], 3600
        self.permissions = {"aiplatform.endpoints.predict"}
        self.tunnels, self.usual = [], Call.as_usual
        self.tls = Server(self.serve_tls, self.address, 443)
        self.plain = Server(self.serve, self.address)
        self.proxy = Server(self.tunnel, self.address)

    def close(self):
        for server in self.tls, self.plain, self.proxy:
            server.close()

    def serve(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        Call(connection, ("", 0), self)

    def serve_tls(self, connection):
        with self.context.wrap_socket(connection, server_side=True) as secured:
            self.serve(secured)

    def tunnel(self, connection):
        """An HTTP proxy whose every tunnel leads to the stand-in."""
        self.tunnels.append(connection.recv(9999).decode())
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        self.serve_tls(connection)

    def answer(self, call):
        exchanges = {
            "/v1/oauth/token": self.anthropic_token,
            "/token": self.google_token,
            ":testIamPermissions": self.google_permissions,
        } | self.exchange_hooks
        ending = max((end for end in exchanges if call.path.endswith(end)), key=len, default=None)
        if ending:
            self.exchanges.append(call)
            exchanges[ending](call)
        elif self.accepts(call):
            self.calls.append(call)
            (self.hooks.popleft() if self.hooks else self.usual)(call)
        else:
            self.rejected.append(call)
            call.send(401, {"type": "error", "error": {"type": "authentication_error"}})

    def accepts(self, call):
        names = ["authorization", "x-api-key", "x-goog-api-key", "api-key"]
        given = [value for name in names for value in call.headers.get_all(name, [])]
        if len(given) != 1:
            return not given and call.path.startswith("/keyless/")
        if "x-goog-api-key" in call.headers:
            return given == [GEMINI_KEY] and "/models" in call.path and "key=" not in call.path
        if "api-key" in call.headers:
            return given == [AZURE_KEY] and call.path.startswith("/openai/")
        if "x-api-key" in call.headers:
            return given == [API_KEY] and ("/v1/messages" in call.path or "/v1/models" in call.path)
        scheme, _, token = given[0].partition(" ")
        if scheme != "Bearer":
            return scheme == "AWS4-HMAC-SHA256" and is_signed_for_aws(call, self.aws_session)
        if call.host == "chatgpt.com":
            return token == CODEX_TOKEN and call.path.startswith("/backend-api/codex/")
        if "/v1/projects/" in call.path:
            return token in self.tokens
        if "/v1/messages" in call.path:
            betas = ",".join(call.headers.get_all("anthropic-beta", []))
            return token in (API_KEY, BEARER) or (token in self.tokens and OAUTH_BETA in betas)
        return token == (BEARER if "/model/" in call.path else OPENAI_KEY)

    def issue(self, call, **more):
        token = f"made-up-access-{secrets.token_hex(12)}"
        self.tokens.add(token)
        self.issued += [token, *more.values()]
        reply = {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime}
        call.send(200, reply | more)

    def anthropic_token(self, call):
        asked, betas = call.json(), call.headers.get("anthropic-beta", "")
        federation = {
            "grant_type": JWT_GRANT,
            "assertion": self.identity,
            "federation_rule_id": "fdrl_test",
            "organization_id": "org-test",
        }
        refresh = {
            "grant_type": "refresh_token",
            "refresh_token": self.refresh_token,
            "client_id": "client-test",
        }
        if federation.items() <= asked.items() and "oidc-federation-2026-04-01" in betas:
            self.issue(call)
        elif refresh == asked and OAUTH_BETA in betas:
            self.refresh_token = f"made-up-refresh-{secrets.token_hex(12)}"
            self.issue(call, refresh_token=self.refresh_token)
        else:
            call.send(400, {"error": "invalid_grant"})

    def google_token(self, call):
        asked = dict(parse_qsl(call.body.decode()))
        claims = self.keys.claims_of(asked["assertion"]) or {}
        scope = "https://www.googleapis.com/auth/cloud-platform"
        if (
            asked["grant_type"] == JWT_GRANT
            and call.headers.get_content_type() == "application/x-www-form-urlencoded"
            and {"iss": ACCOUNT, "aud": GOOGLE_TOKEN_URL, "scope": scope}.items() <= claims.items()
            and claims["iat"] - 1 <= time.time() < claims["exp"] <= claims["iat"] + 3600
        ):
            self.issue(call)
        else:
            call.send(400, {"error": "invalid_grant"})

    def google_permissions(self, call):
        held = sorted(self.permissions.intersection(call.json()["permissions"]))
        if self.accepts(call):
            call.send(200, {"permissions": held} if held else {})
        else:
            call.send(401, {"error": {"status": "UNAUTHENTICATED"}})
