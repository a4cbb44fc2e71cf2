"""Runs with a model: each kind of credential on the host, and a caller that a test steers."""

import base64
import http.client
import json
import socket
import time
from urllib.parse import quote

from support import providers as made_up
from support.harness import PYTHON, wait_for
from support.providers import HOSTS, PROJECT, need_sdks

PLACEHOLDER = "cordon-placeholder"
MESSAGES, CHAT, RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
BEDROCK = "/model/us.anthropic.claude-test-v1:0"
VERTEX_MODELS = f"/v1/projects/{PROJECT}/locations/us-east5/publishers/anthropic/models"
VERTEX = f"{VERTEX_MODELS}/claude-test@20260101"
PATHS = {
    "anthropic": MESSAGES,
    "bedrock": f"{BEDROCK}/invoke",
    "vertex": f"{VERTEX}:rawPredict",
    "openai": CHAT,
    "gemini": "/v1beta/models/gemini-test:generateContent",
    "azure": "/openai/deployments/gpt-test/chat/completions?api-version=2024-10-21",
}
REQUEST = {"model": "claude-test", "messages": [{"role": "user", "content": "hi"}]}
# A shell command inside that makes one such call, and fails if the call does.
CALL = f"curl -fs --json '{json.dumps(REQUEST)}' $ANTHROPIC_BASE_URL{MESSAGES}"
FEDERATION = {"ANTHROPIC_FEDERATION_RULE_ID": "fdrl_test", "ANTHROPIC_ORGANIZATION_ID": "org-test"}
AWS_KEYS = {"AWS_ACCESS_KEY_ID": made_up.AWS_KEY_ID, "AWS_SECRET_ACCESS_KEY": made_up.AWS_SECRET}


def write_profile(op, name="default", expires_in=3600, mode=0o600, **config):
    """Returns the file with the profile's tokens."""
    folder = op.home / ".config/anthropic"
    config = {"authentication": {"type": "user_oauth", "client_id": "client-test"}} | config
    tokens = {
        "type": "oauth_token",
        "access_token": made_up.OAUTH_TOKEN,
        "refresh_token": made_up.REFRESH_TOKEN,
        "expires_at": int(time.time()) + expires_in,
    }
    op.write(folder / f"configs/{name}.json", json.dumps(config))
    return op.write(folder / f"credentials/{name}.json", json.dumps(tokens), mode)


def write_account_key(op, providers, path="../account.json", **fields):
    key = {
        "type": "service_account",
        "project_id": PROJECT,
        "client_email": made_up.ACCOUNT,
        "private_key_id": "key1",
        "private_key": providers.keys.account,
    }
    return op.write(path, json.dumps(key | fields), 0o600).resolve()


def credential(op, providers, route):
    """Puts a route's files in place, and returns its variables. A route is PROVIDER[-KIND]."""
    identity = op.home / "identity"
    match route:
        case "anthropic":
            return {"ANTHROPIC_API_KEY": made_up.API_KEY}
        case "anthropic-bearer":
            return {"ANTHROPIC_AUTH_TOKEN": made_up.BEARER}
        case "anthropic-oauth":
            return {"CLAUDE_CODE_OAUTH_TOKEN": made_up.OAUTH_TOKEN}
        case "anthropic-federation":
            op.write(identity, made_up.IDENTITY + "\n", 0o600)
            return FEDERATION | {"ANTHROPIC_IDENTITY_TOKEN_FILE": identity}
        case "anthropic-federation-literal":
            return FEDERATION | {"ANTHROPIC_IDENTITY_TOKEN": made_up.IDENTITY}
        case "anthropic-profile":
            write_profile(op, "work")
            return {"ANTHROPIC_PROFILE": "work"}
        case "anthropic-active-profile":
            write_profile(op, "work", expires_in=-1)
            op.write(op.home / ".config/anthropic/active_config", "work\n")
            return {}
        case "anthropic-federation-profile":
            op.write(identity, made_up.IDENTITY, 0o600)
            federation = {
                "type": "oidc_federation",
                "federation_rule_id": "fdrl_test",
                "identity_token": {"source": "file", "path": str(identity)},
            }
            write_profile(op, authentication=federation, organization_id="org-test").unlink()
            return {}
        case "bedrock":
            return {"AWS_BEARER_TOKEN_BEDROCK": made_up.BEARER}
        case "bedrock-keys":
            need_sdks()
            return AWS_KEYS
        case "bedrock-session":
            need_sdks()
            providers.aws_session = made_up.AWS_SESSION
            return AWS_KEYS | {"AWS_SESSION_TOKEN": made_up.AWS_SESSION}
        case "bedrock-profile":
            need_sdks()
            keys = "".join(f"{name.lower()} = {value}\n" for name, value in AWS_KEYS.items())
            other = "[default]\naws_access_key_id = AKIDOTHER\naws_secret_access_key = other\n"
            op.write(op.home / ".aws/credentials", f"{other}\n# mine\n[work]\n{keys}", 0o600)
            op.write(op.home / ".aws/config", "[profile work]\nregion=eu-west-3\n")
            return {"AWS_PROFILE": "work"}
        case "vertex":
            key = write_account_key(op, providers)
            return {"GOOGLE_APPLICATION_CREDENTIALS": key, "CLOUD_ML_REGION": "us-east5"}
        case "vertex-gcloud":
            default = op.home / ".config/gcloud/application_default_credentials.json"
            write_account_key(op, providers, default)
            return {"CLOUD_ML_REGION": "us-east5"}
        case "openai":
            return {"OPENAI_API_KEY": made_up.OPENAI_KEY}
        case "openai-token":
            return {"CODEX_ACCESS_TOKEN": made_up.CODEX_TOKEN}
        case "gemini":
            return {"GEMINI_API_KEY": made_up.GEMINI_KEY}
        case "azure":
            endpoint = "https://test.openai.azure.com/"
            return {"AZURE_OPENAI_API_KEY": made_up.AZURE_KEY, "AZURE_OPENAI_ENDPOINT": endpoint}
    raise ValueError(route)


def model_flags(providers, route, settings=None):
    """Flags under which every provider's host is the stand-in. None leaves a key out."""
    keys = {
        "model.provider": route.split("-")[0],
        "network.hosts": dict.fromkeys(HOSTS, providers.address),
        "network.ca_file": str(providers.keys.ca),
    } | (settings or {})
    given = [f"{key}={json.dumps(value)}" for key, value in keys.items() if value is not None]
    return [word for setting in given for word in ("--set", setting)]


def counted(result):
    """Its turns and tokens."""
    return result["usage"]["turns"], result["usage"]["tokens"]


def spellings(secret):
    escaped = json.dumps(secret)[1:-1].replace("/", "\\/")
    encoded = base64.b64encode(secret.encode()).decode()[: len(secret) // 3 * 4]
    return [secret, quote(secret, safe=""), escaped, encoded]


def every_secret(providers):
    names = "API_KEY BEARER OAUTH_TOKEN IDENTITY REFRESH_TOKEN AWS_SECRET AWS_SESSION OPENAI_KEY"
    names += " GEMINI_KEY AZURE_KEY CODEX_TOKEN"
    fixed = [getattr(made_up, name) for name in names.split()]
    secrets = [*fixed, *providers.issued, providers.keys.account.splitlines()[5]]
    return sorted({spelling for secret in secrets for spelling in spellings(secret)})


def leaks(op, providers, *texts):
    """The secrets that are in those texts, or in any file of cordon's state."""
    stored = [path.read_text("latin-1") for path in op.state.rglob("*") if path.is_file()]
    return [secret for secret in every_secret(providers) if secret in "\n".join([*texts, *stored])]


# Runs inside. Hands out connections to the broker, until a visitor says anything else.
DOORMAN = """
import socket
door = socket.create_server("door", family=socket.AF_UNIX)
print("ready", flush=True)
while (visitor := door.accept()[0]).recv(1) == b"c":
    with socket.create_connection(("127.0.0.1", 61081)) as connection:
        socket.send_fds(visitor, [b"c"], [connection.fileno()])
"""


class Caller:
    """A run, and connections that were made inside it, for a test to use."""

    def __init__(self, op, providers, route="anthropic", settings=None, env=None):
        self.op, self.path = op, PATHS[route.split("-")[0]]
        self.door = op.workspace / "door"
        self.door.unlink(missing_ok=True)
        flags = model_flags(providers, route, settings)
        variables = credential(op, providers, route) | (env or {})
        argv = [op.program, "run", "--direct", *flags, "--", PYTHON, "-ISc", DOORMAN]
        self.process = op.popen(argv, env=variables)
        assert self.process.stdout.readline() == b"ready\n", self.process.communicate()

    def connect(self):
        with socket.socket(socket.AF_UNIX) as visit:
            visit.settimeout(30)
            visit.connect(str(self.door))
            visit.sendall(b"c")
            connection = socket.socket(fileno=socket.recv_fds(visit, 1, 1)[1][0])
        connection.settimeout(30)
        return connection

    def request(self, body=None, path=None, method="POST", headers=None):
        """Its bytes. A dict adds to REQUEST; text is sent as it is."""
        body = (body if isinstance(body, str) else json.dumps(REQUEST | (body or {}))).encode()
        fields = {
            "Host": "127.0.0.1:61081",
            "Authorization": f"Bearer {PLACEHOLDER}",
            "Content-Type": "application/json",
            "Content-Length": len(body),
        } | (headers or {})
        lines = [f"{name}: {value}" for name, value in fields.items() if value is not None]
        return (
            "\r\n".join([f"{method} {path or self.path} HTTP/1.1", *lines, "", ""]).encode() + body
        )

    def send(self, *words, **options):
        """Returns the connection, with the reply yet to be read."""
        connection = self.connect()
        connection.sendall(self.request(*words, **options))
        return connection

    def post(self, *words, **options):
        with self.send(*words, **options) as connection:
            return whole_reply(connection)

    def status(self, *words, **options):
        return self.post(*words, **options).status

    def refusal(self, *words, **options):
        """Checks for a refusal that no client retries, and returns its text."""
        reply = self.post(*words, **options)
        expected = (402 if self.path.startswith("/model/") else 403, "false")
        assert (reply.status, reply.headers["x-should-retry"]) == expected, (words, options)
        return json.dumps(json.loads(reply.body))

    def records(self, count):
        """Waits for that many model.call records, and returns all."""

        def written():
            found = self.op.events(event="model.call")
            return found if len(found) >= count else None

        return wait_for(written, "the calls' records")

    def finish(self, status=0):
        """Returns the result. With another status, it is cordon that has to end the run."""
        if status == 0:
            with socket.socket(socket.AF_UNIX) as visit:
                visit.connect(str(self.door))
        self.stderr = self.process.communicate(timeout=30)[1].decode()
        assert self.process.returncode == status, self.stderr
        return self.op.stored_result()


def reply_head(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply


def whole_reply(connection):
    reply = reply_head(connection)
    reply.body = reply.read()
    return reply
