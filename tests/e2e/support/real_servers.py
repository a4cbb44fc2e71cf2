"""nginx and sshd on loopback, with their own configuration, and the files that they serve."""

import base64
import hashlib
import io
import itertools
import json
import os
import socket
import tarfile
import zipfile

import pytest

from support.harness import need, wait_for

NAME = "a.example"
ACCOUNT = "forge"

# Below the ports that the kernel hands out, with a block for each parallel worker.
_ports = itertools.count(20000 + 200 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


def free_ports(count):
    """Consecutive ports that no other test uses."""
    return list(itertools.islice(_ports, count))


class Daemon:
    """Runs as the operator, outside the workspace, until the operator is closed."""

    def __init__(self, op, address, port):
        self.op, self.address, self.port = op, address, port or free_ports(1)[0]
        self.folder = op.folder(op.top / f"server-{self.address}-{self.port}")
        self.log = self.folder / "log"

    def start(self, argv, env=None):
        with self.log.open("w") as log:
            process = self.op.popen(argv, env=env, cwd=self.folder, stdout=log, stderr=log)

        def listens():
            assert process.poll() is None, self.log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex((self.address, self.port)) == 0

        wait_for(listens, f"{argv[0]} to listen")


class Nginx(Daemon):
    """Serves self.root over TLS as NAME. The test CA's certificate is ca.pem in the workspace."""

    def __init__(self, op, address="127.0.0.1", port=None):
        need("nginx", "openssl")
        super().__init__(op, address, port)
        self.url = f"https://{NAME}:{self.port}"
        self.root = op.folder(self.folder / "root")
        self.make_certificates()
        scratch = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
        config = f"""
            daemon off;
            master_process off;
            pid pid;
            events {{}}
            http {{
                {" ".join(f"{kind}_temp_path scratch;" for kind in scratch)}
                access_log off;
                types {{ text/html html; text/javascript js; application/json json; }}
                server {{
                    listen {address}:{self.port} ssl http2;
                    ssl_protocols TLSv1.2 TLSv1.3;
                    ssl_certificate server.pem;
                    ssl_certificate_key server.key;
                    root root;
                }}
            }}
        """
        op.write(self.folder / "nginx.conf", config)
        self.start(["/usr/sbin/nginx", "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"])

    def make_certificates(self):
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
        self.op.host(
            f"""
            {new} -keyout ca.key -out ca.pem -subj '/CN=Test CA' -addext keyUsage=keyCertSign
            {new} -keyout server.key -out server.pem -subj /CN={NAME} -CA ca.pem -CAkey ca.key \\
                -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{NAME}
            """,
            cwd=self.folder,
        )
        self.op.write("ca.pem", (self.folder / "ca.pem").read_text())

    def publish(self, path, content):
        self.op.write(self.root / path, content)

    def publish_wheel(self, name, source):
        """A package of one module, in an index at /simple."""
        info, wheel = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
        files = {
            f"{name}.py": source,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        digest = hashlib.sha256(packed.getvalue()).hexdigest()
        self.publish(wheel, packed.getvalue())
        self.publish(f"simple/{name}/index.html", f'<a href="/{wheel}#sha256={digest}">{wheel}</a>')

    def publish_npm_package(self, name, source):
        """A package of one module, in a registry at /npm."""
        manifest = {"name": name, "version": "1.0.0"}
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path, text in {"package.json": json.dumps(manifest), "index.js": source}.items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
        digest = base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
        dist = {"tarball": f"{self.url}/{name}.tgz", "integrity": f"sha512-{digest}"}
        versions = {"1.0.0": manifest | {"dist": dist}}
        index = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        self.publish(f"{name}.tgz", packed.getvalue())
        self.publish(f"npm/{name}", json.dumps(index))


class Sshd(Daemon):
    """Lets ACCOUNT in. The workspace gets its key, id_ed25519, and known_hosts."""

    def __init__(self, op, address="127.0.0.1", port=None):
        need("sshd", "ssh-keygen")
        super().__init__(op, address, port)
        assert op.uid, "as root, sshd needs a folder in the host's /run"
        # nss_wrapper gives sshd an account that the host does not have.
        accounts = {
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": op.write(
                self.folder / "passwd", f"{ACCOUNT}:*:{op.uid}:{op.uid}::{self.folder}:/bin/sh\n"
            ),
            "NSS_WRAPPER_GROUP": op.write(self.folder / "group", f"{ACCOUNT}:*:{op.uid}:\n"),
        }
        if op.call(["getent", "passwd", ACCOUNT], env=accounts, status=None).returncode:
            pytest.skip("libnss-wrapper is not installed")
        for key in self.folder / "host_key", "id_ed25519":
            op.call(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", key],
                env=accounts,
            )
        op.write(
            "known_hosts", f"[{NAME}]:{self.port} {(self.folder / 'host_key.pub').read_text()}"
        )
        config = f"""
            ListenAddress {address}:{self.port}
            HostKey {self.folder}/host_key
            AuthorizedKeysFile {op.write(self.folder / "authorized", op.read("id_ed25519.pub"))}
            AuthenticationMethods publickey
            DisableForwarding yes
            PidFile none
            StrictModes no
            UseDNS no
            UsePAM no
        """
        path = op.write(self.folder / "sshd_config", config)
        self.start(["/usr/sbin/sshd", "-D", "-e", "-f", path], accounts)
