"""An HTTP API and a git host on loopback, which keep every request that they get."""

import copy
import http.server
import os
import ssl
import subprocess

from support.harness import PATH, need
from support.servers import Server

HOST, OTHER_HOST = "billing.example", "other.example"
SECRET, OTHER_SECRET = "made-up/billing+7c41e09ab2", "made-up-other-d95f3b68"


class Call(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.answer(copy.copy(self))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        pass

    def send(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else body.encode()
        fields = {"content-length": len(body)} | (headers or {})
        lines = [f"HTTP/1.1 {status} Status", *(f"{k}: {v}" for k, v in fields.items()), "", ""]
        self.wfile.write("\r\n".join(lines).encode() + (b"" if self.command == "HEAD" else body))

    def hang_up(self):
        raise ConnectionAbortedError


class Api:
    """Answers "ok", unless `answers` has a function for the path. /team is git's own server."""

    def __init__(self, folder):
        need("openssl")
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
        script = f"""
            {new} -keyout ca.key -out ca.pem -subj '/CN=Test CA' -addext keyUsage=keyCertSign
            {new} -keyout api.key -out api.pem -subj /CN=api -CA ca.pem -CAkey ca.key \\
                -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{HOST},DNS:{OTHER_HOST}
        """
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
        self.folder, self.ca, self.calls, self.answers = folder, folder / "ca.pem", [], {}
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(folder / "api.pem", folder / "api.key")
        self.tls, self.other = Server(self.serve_tls), Server(self.serve_tls)
        self.plain = Server(self.serve)
        self.url = f"https://{HOST}:{self.tls.port}"
        self.git_env = {"PATH": PATH, "GIT_CONFIG_GLOBAL": os.devnull, "REMOTE_USER": "x"}

    def close(self):
        for server in self.tls, self.other, self.plain:
            server.close()

    def serve(self, connection):
        Call(connection, ("", 0), self)

    def serve_tls(self, connection):
        with self.context.wrap_socket(connection, server_side=True) as secured:
            self.serve(secured)

    def answer(self, call):
        self.calls.append(call)
        if call.path.startswith("/team/"):
            self.serve_git(call)
        else:
            self.answers.get(call.path, lambda call: call.send(200, "ok"))(call)

    def make_repository(self, name):
        script = f"""
            git init -q --bare -b main {name}.git; cd {name}.git
            commit() {{ git -c user.name=T -c user.email=t@example.com commit-tree -m First "$1"; }}
            git update-ref refs/heads/main "$(commit "$(git mktree </dev/null)")"
        """
        subprocess.run(["sh", "-ec", script], cwd=self.folder, env=self.git_env, check=True)
        return self.folder / f"{name}.git"

    def serve_git(self, call):
        if not call.headers.get("authorization", "").startswith("Basic "):
            call.send(401, "")
            return
        path, _, query = call.path.partition("?")
        env = self.git_env | {
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": call.command,
            "CONTENT_TYPE": call.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": call.headers.get("content-encoding", ""),
            "GIT_PROTOCOL": call.headers.get("git-protocol", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=call.body, env=env, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        call.send(int(headers.pop("Status", "200")[:3]), body, headers)
