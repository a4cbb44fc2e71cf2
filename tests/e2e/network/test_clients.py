"""Real clients reach real servers from inside, with no proxy settings of their own."""

from xml.etree import ElementTree

import pytest
from support.harness import PYTHON, need, network
from support.real_servers import ACCOUNT, NAME, Nginx, Sshd, free_ports

GREETING = "hello from outside"


def site(op):
    nginx = Nginx(op)
    nginx.publish("greeting", GREETING)
    return nginx


def denied(op, script, *flags):
    """Runs the script without the grant, and checks that the sandbox kept it from the server."""
    done = op.sh(script, *network(), *flags, status=None)
    assert GREETING not in done.stdout
    assert {entry["host"] for entry in op.events(event="net.deny")} == {NAME}, done.stderr
    assert not op.events(event="net.open")
    return done


def granted(op, server, via, script, *flags):
    """Runs the script with the grant, checks the record, and returns the output."""
    done = op.sh(script, *network(allow=[f"{NAME}:{server.port}"]), *flags)
    events = op.events()
    allowed = [entry for entry in events if entry["event"] == "net.allow"]
    assert {(e["host"], e["port"], e["via"]) for e in allowed} == {(NAME, server.port, via)}
    assert any(entry["bytes_sent"] and entry["bytes_received"] for entry in allowed)
    assert not [entry for entry in events if entry["event"] in ("net.deny", "net.direct")]
    return done.stdout


def check_client(op, server, via, script, *flags):
    """The script prints GREETING with the grant, and fails without it."""
    assert denied(op, script, *flags).returncode not in (0, 99, 125)
    assert granted(op, server, via, script, *flags).strip() == GREETING


@pytest.mark.parametrize(
    ("via", "options"),
    [("connect", ""), ("socks5", '--proxy "$CORDON_SOCKS"'), ("transparent", "--noproxy '*'")],
    ids=["connect", "socks5", "transparent"],
)
def test_curl(op, via, options):
    need("curl")
    nginx = site(op)
    check_client(op, nginx, via, f"curl -fsS --cacert ca.pem {options} {nginx.url}/greeting")


def commit(op, repository, text):
    """Commits a greeting to a repository on the server, and readies it to be served as files."""
    op.write(repository / "greeting", text)
    op.host("git init -q; git add .; git commit -qm Greet; git update-server-info", cwd=repository)


def check_clone_and_fetch(op, server, via, repository, url, settings, *flags):
    commit(op, repository, GREETING)
    clone = f"{settings}; git clone -q {url} ~/clone; cat ~/clone/greeting"
    check_client(op, server, via, clone, "--set", "home=git", *flags)
    commit(op, repository, "second")
    fetch = f"{settings}; cd ~/clone; git fetch -q; git show FETCH_HEAD:greeting"
    assert denied(op, fetch, "--set", "home=git", *flags).returncode == 128
    assert granted(op, server, via, fetch, "--set", "home=git", *flags) == "second"


def test_git_over_https(user):
    need("git")
    nginx = Nginx(user)
    url, settings = f"{nginx.url}/project/.git", "export GIT_SSL_CAINFO=$PWD/ca.pem"
    check_clone_and_fetch(user, nginx, "connect", nginx.root / "project", url, settings)


def test_git_over_ssh(user):
    need("git", "ssh")
    sshd = Sshd(user)
    repository = sshd.folder / "project"
    url = f"ssh://{ACCOUNT}@{NAME}:{sshd.port}{repository}"
    ssh = "ssh -i $PWD/id_ed25519 -o UserKnownHostsFile=$PWD/known_hosts -o BatchMode=yes"
    settings, show = f'export GIT_SSH_COMMAND="{ssh}"', ["--set", "workspace.show=[id_ed25519]"]
    check_clone_and_fetch(user, sshd, "transparent", repository, url, settings, *show)


@pytest.mark.slow
def test_pip_install(user):
    need("pip3")
    nginx = Nginx(user)
    nginx.publish_wheel("greeter", f"print('{GREETING}')")
    script = f"""
        export PIP_CONFIG_FILE=/dev/null
        {PYTHON} -m pip install -q --disable-pip-version-check --retries 0 --cert ca.pem \\
            --index-url {nginx.url}/simple --target packages greeter
        PYTHONPATH=packages {PYTHON} -m greeter
    """
    check_client(user, nginx, "connect", script)


@pytest.mark.slow
def test_npm_install(user):
    need("node", "npm")
    nginx = Nginx(user)
    nginx.publish_npm_package("greeter", f"console.log('{GREETING}')")
    user.write("package.json", "{}")
    script = f"""
        npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 --cafile ca.pem \\
            --globalconfig /dev/null --registry {nginx.url}/npm/ greeter >&2
        node -e 'require("greeter")'
    """
    check_client(user, nginx, "connect", script)


def test_node_fetch(user):
    need("node")
    nginx = site(user)
    user.write("get.mjs", "console.log(await (await fetch(process.argv[2])).text())")
    script = f"NODE_EXTRA_CA_CERTS=ca.pem node get.mjs {nginx.url}/greeting"
    check_client(user, nginx, "transparent", script)


def test_python_urllib(user):
    nginx = site(user)
    user.write(
        "get.py", "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
    )
    script = f"SSL_CERT_FILE=ca.pem {PYTHON} get.py {nginx.url}/greeting"
    check_client(user, nginx, "connect", script)


@pytest.mark.slow
def test_java_http_client(user):
    need("java", "javac", "keytool")
    nginx = site(user)
    user.write(
        "Get.java",
        """
import java.net.URI;
import java.net.http.*;

class Get {
    public static void main(String[] words) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(words[0])).build();
        var reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        System.out.println(reply.body());
    }
}
""",
    )
    user.host("javac Get.java")
    user.host("keytool -importcert -noprompt -file ca.pem -keystore roots -storepass made-up")
    trust = "-Djavax.net.ssl.trustStore=roots -Djavax.net.ssl.trustStorePassword=made-up"
    check_client(user, nginx, "transparent", f"java {trust} Get {nginx.url}/greeting")


@pytest.mark.slow
def test_headless_chromium(user):
    need("chromium-headless-shell", "certutil")
    nginx = Nginx(user)
    nginx.publish("index.html", '<body><script src="greet.js"></script>')
    nginx.publish("greet.js", f"document.write('{GREETING}')")
    # Chromium's own sandbox needs user namespaces, which cordon's filter refuses.
    script = f"""
        mkdir -p ~/.pki/nssdb
        certutil -d sql:$HOME/.pki/nssdb -N --empty-password
        certutil -d sql:$HOME/.pki/nssdb -A -n test -t C,, -i ca.pem
        chromium-headless-shell --no-sandbox --disable-background-networking \\
            --disable-component-update --disable-breakpad --dump-dom {nginx.url}/ >page
        grep -o '{GREETING}' page
    """
    check_client(user, nginx, "connect", script)


def test_nmap_under_proxychains_tells_open_from_closed(user):
    need("nmap", "proxychains4")
    ports = free_ports(3)
    servers = Nginx(user, "127.0.5.2", ports[0]), Sshd(user, "127.0.5.5", ports[2])
    listening = {(server.address, server.port) for server in servers}
    targets = {(f"127.0.5.{last}", port) for last in range(8) for port in ports}
    span = f"{ports[0]}-{ports[-1]}"
    script = f"""
        printf 'strict_chain\\n[ProxyList]\\nsocks5 127.0.0.1 %s\\n' "${{CORDON_SOCKS##*:}}" >chain
        proxychains4 -q -f chain nmap -sT -Pn -n -p {span} -oX - 127.0.5.0/29
    """

    def scan(*flags):
        report = ElementTree.fromstring(user.sh(script, *flags).stdout)
        return {
            (host.find("address").get("addr"), int(port.get("portid"))): port[0].get("state")
            for host in report.iter("host")
            for port in host.iter("port")
        }

    def recorded(event):
        return {(e["host"], e["port"]): e for e in user.events(event=event)}

    states = scan(*network(allow=[{"to": f"127.0.5.0/29:{span}", "raw": True}]))
    assert states == {target: "open" if target in listening else "closed" for target in targets}
    allowed = recorded("net.allow")
    assert set(allowed) == targets
    assert {entry["via"] for entry in allowed.values()} == {"socks5"}
    assert {target for target in targets if "refused" in (allowed[target]["error"] or "")} == (
        targets - listening
    )

    assert scan() == dict.fromkeys(targets, "closed")
    assert set(recorded("net.deny")) == targets
    assert not recorded("net.open")
