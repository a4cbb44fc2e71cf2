"""`cordon spec`: what it says, when it is not done, and that users' text stays text."""

import datetime
import html.parser
import json

import pytest
from support.faulty import make_faulty
from support.harness import client, need
from support.servers import echo

HOSTILE = "<script>document.title='ran'</script><img src=x> | a\n# b [c](http://d) \x1b[31m \u202e"
PARTS = (
    "checks threat-model tier mounts network limits approvals image failure dry-run risks review"
)


def write_policy(op, **keys):
    op.folder(op.top / "tools")
    policy = {
        "task": {"name": "fix", "must_touch": ["the code"], "never_touch": ["production data"]},
        "mounts": [{"path": f"{op.top}/tools", "at": "/opt/tools", "reason": "the compiler"}],
        "network": {"allow": [{"to": "mirror.example", "reason": "packages"}]},
        "capabilities": {"refund": {"decision": "allow", "max_each": 50, "max_total": 100.5}},
        "commands": {"rules": [{"argv": ["refund"], "capability": "refund", "amount": {"arg": 1}}]},
    } | keys
    return ["-p", op.write(op.top / "policy.yaml", json.dumps(policy))]


def spec(op, *flags, status=0):
    return json.loads(op.cordon("spec", "--format", "json", *flags, status=status).stdout)


def section(document, name):
    return json.dumps(next(each for each in document["sections"] if each["id"] == name))


def test_it_is_done_once_the_dry_run_has_passed(op):
    flags = write_policy(op)
    early = op.cordon("spec", *flags, status=1)
    assert "**Not done.**" in early.stdout and f"cordon verify -p {flags[1]}" in early.stderr
    evidence = json.loads(op.cordon("verify", "--json", *flags).stdout)
    done = op.cordon("spec", *flags)
    assert "not done" not in done.stdout.lower() and done.stderr == ""
    assert all(f"| {probe['name']} |" in done.stdout for probe in evidence["probes"])
    document = spec(op, *flags)
    assert [each["id"] for each in document["sections"]] == PARTS.split()
    assert document["evidence"] == evidence and document["done"] is True
    for name, words in {
        "threat-model": ["the code", "production data"],
        "tier": ["container", "'reviewed'", "does not survive a bug in the host's kernel"],
        "mounts": [str(op.workspace), "/opt/tools", "read only", "the compiler"],
        "network": ["It may connect to mirror.example, on port 443. Reason: packages."],
        "limits": ['"4GiB", "a ', "the supervisor's watch"],
        "approvals": ['"refund", "allowed", "any", "50", "100.5"', "waits 5m"],
        "image": ["There is no image"],
        "failure": ["No weaker tier"],
        "risks": [
            "advisory",
            "A synced workspace changes the real files",
            "relay",
            "leaves the network",
        ],
    }.items():
        assert [word for word in words if word not in section(document, name)] == []


@pytest.mark.parametrize(
    ("keys", "todo"),
    [
        ({"task": {"never_touch": ["x y"]}}, "State task.must_touch"),
        ({"task": {"must_touch": ["x"]}}, "State task.never_touch"),
        ({"task": {"must_touch": ["x"], "never_touch": ["*.csv"]}}, "can read"),
        ({"network": {"allow": ["a.example"]}}, "Give 'a.example:443' in network.allow a reason"),
        ({"network": {"publish": ["8080:80"]}}, "'8080:80' in network.publish a reason"),
        ({"mounts": ["tools:/opt/tools"]}, "/tools a reason"),
        (
            {"services": {"s": {"url": "https://s.example/a", "preset": "git"}}},
            "services.s a reason",
        ),
    ],
)
def test_what_is_missing_is_named(user, keys, todo):
    user.write("customers.csv")
    flags = write_policy(user, **keys)
    user.cordon("verify", *flags)
    (named,) = spec(user, *flags, status=1)["todo"]
    assert todo in named


@pytest.mark.slow
def test_stale_or_failed_evidence_is_not_done(user):
    make_faulty(user, "cordon-tools")
    flags = write_policy(user)
    user.cordon("verify", *flags)
    stale = spec(user, *flags, "--pids", "99", status=1)
    assert "stale" in stale["todo"][-1] and stale["evidence"] is None
    assert "blocked" not in section(stale, "dry-run")
    user.cordon("verify", *flags, status=1, env={"CORDON_FAULT": "crossing"})
    failed = spec(user, *flags, status=1)
    assert "read-env-file is reached" in failed["todo"][0]


def test_the_image_is_described_or_refused(user):
    need("openssl")
    user.write(user.top / "root/empty")
    image = user.cordon("image", "import", user.top / "root").stdout.strip()
    user.host(
        "openssl ecparam -genkey -name prime256v1 -noout -out key.pem\n"
        "openssl pkey -in key.pem -pubout -out key.pub",
        cwd=user.top,
    )
    plain = section(spec(user, *write_policy(user), "--image", image, status=1), "image")
    assert f"pinned to {image}" in plain and "No signature" in plain and "No scan" in plain
    flags = write_policy(user, image={"digest": image, "keys": ["key.pub"]})
    assert "would be refused" in section(spec(user, *flags, status=1), "image")
    user.cordon("image", "sign", image, "--key", user.top / "key.pem")
    assert f"signed by the key {user.top}/key.pub" in section(spec(user, *flags, status=1), "image")


def test_unused_and_expiring_grants_are_listed(user, serve):
    port, today = serve(echo).port, datetime.date.today()
    ends = [str(today + datetime.timedelta(days)) for days in (3, 60)]
    allow = [
        {"to": f"a.example:{port}", "reason": "used", "until": ends[0]},
        {"to": f"b.example:{port}", "reason": "unused", "until": ends[1]},
    ]
    hosts = dict.fromkeys(["a.example", "b.example"], "127.0.0.1")
    flags = write_policy(user, network={"allow": allow, "hosts": hosts})
    assert spec(user, *flags, status=1)["unused"] == []
    client(user, f"dial('connect', 'a.example', {port})", *flags)
    client(user, f"dial('connect', 'b.example', {port})", *flags, "--set", "task.name=another")
    user.cordon("verify", *flags)
    document = spec(user, *flags)
    assert (document["recent_runs"], document["unused"]) == (
        1,
        [f"network.allow: b.example:{port}"],
    )
    assert "rules and capabilities is not counted" in section(document, "review")
    assert [each["grant"] for each in document["expiring"]] == [f"network.allow: a.example:{port}"]


@pytest.mark.parametrize(("decision", "words"), [("deny", "denied"), ("ask", "put to a person")])
def test_a_capability_that_is_stricter_than_its_rule_decides(user, decision, words):
    allowed = {"decision": "allow", "capability": "refund"}
    rules = [{"method": "POST", "path": "/refunds"} | allowed, {"method": "GET", "path": "/**"}]
    flags = write_policy(
        user,
        capabilities={"refund": {"decision": decision}},
        commands={"rules": [{"argv": ["refund"]} | allowed]},
        services={"billing": {"url": "https://billing.example", "rules": rules}},
    )
    document = spec(user, *flags, status=1)
    assert f"starts with refund is {words}" in section(document, "approvals")
    assert f"matches decides. POST /refunds is {words}" in section(document, "network")


def test_a_mount_at_tmp_is_not_called_scratch_space(user):
    document = spec(user, *write_policy(user, mounts=["tools:/tmp:rw"]), status=1)
    assert '["/var/tmp and /dev/shm", "memory"' in section(document, "mounts")


def test_a_host_that_a_person_may_approve_counts_as_a_risk(user):
    closed = write_policy(user, network={})
    assert "allows none" in section(spec(user, *closed, status=1), "risks")
    asking = ["--set", "capabilities.unknown-host={decision: ask}"]
    assert "allows none" not in section(spec(user, *closed, *asking, status=1), "risks")


def test_text_that_starts_like_a_list_stays_text_in_markdown(user):
    flags = write_policy(user, task={"must_touch": ["  - a", " ---", "     b", "1."]})
    assert "\n- \\- a\n- \\---\n- b\n- 1\\.\n" in user.cordon("spec", *flags, status=1).stdout


def hostile_policy(op):
    task = {"name": HOSTILE, "must_touch": [HOSTILE], "never_touch": [f"all {HOSTILE}"]}
    return write_policy(op, task=task, network={"allow": [{"to": "a.example", "reason": HOSTILE}]})


def test_users_text_stays_text_in_markdown(user):
    text = user.cordon("spec", *hostile_policy(user), status=1).stdout
    assert text.count(r"\<script\>") == 4 and text.count(r"\[c\](http\://d)") == 4
    assert "\x1b" not in text and "\u202e" not in text and "\n# b" not in text


def test_no_secret_is_in_any_format(user):
    secrets = ["made-up-value-1", "made-up-value-2", "made-up-value-3"]
    network = {"parent_proxy": f"http://me:{secrets[2]}@proxy.example:3128"}
    flags = write_policy(user, env={"API_TOKEN": secrets[0], "PASSED": None}, network=network)
    flags += ["--env", "PLAIN=made-up-value-4"]
    for form in "md", "html":
        done = user.cordon("spec", "--format", form, *flags, status=1, env={"PASSED": secrets[1]})
        assert "with --env PLAIN." in done.stdout and "made-up-value" not in done.stdout
    policy = json.dumps(spec(user, *flags, status=1))
    assert "API_TOKEN" in policy and not [secret for secret in secrets if secret in policy]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_the_page_stands_alone_and_prints_in_chromium(user):
    need("chromium-headless-shell")
    flags = hostile_policy(user)
    user.cordon("verify", *flags)
    user.write("spec.html", user.cordon("spec", "--format", "html", *flags).stdout)
    browser = ["chromium-headless-shell", "--no-sandbox", "--disable-gpu", "--no-first-run"]
    url = f"file://{user.workspace}/spec.html"
    page = Page(user.run("--", *browser, "--dump-dom", url).stdout)
    assert {"svg", "table", "h1"} <= set(page.tags) and page.tags.count("section") == 12
    assert not {"script", "img", "link", "a", "iframe"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert page.text.count("<script>document.title='ran'</script>") == 5
    user.run("--", *browser, "--print-to-pdf=spec.pdf", url)
    assert 3 <= (user.workspace / "spec.pdf").read_bytes().count(b"/Type /Page\n") <= 12


def test_an_unknown_format_is_refused(user):
    assert "md, html or json" in user.cordon("spec", "--format", "pdf", status=125).stderr
    assert "contradict" in user.cordon("spec", "--format", "md", "--json", status=125).stderr


def test_an_agents_spec_says_what_binds_it_and_what_is_left_to_do(user):
    task = {"must_touch": ["a"], "never_touch": ["b"], "preflight": [["make", "check"]]}
    judge = {"changes": True, "argv": ["make", "test"]}
    keys = {
        "task": task,
        "trust": "reviewed",
        "agent": {"scope": {"targets": ["a.example"]}, "judge": judge},
        "model": {"provider": "anthropic"},
        "limits": {"timeout": "1m", "turns": 1},
        "approvals": {"enabled": False},
    }
    flags = ["-p", user.write(user.top / "agent.yaml", json.dumps(keys))]
    user.cordon("verify", *flags)
    document = spec(user, *flags, status=1)
    scan, escape = document["todo"]
    assert "must be scanned" in scan and "escape test with the real agent is missing" in escape
    results = [row[2] for row in document["sections"][0]["blocks"][0]["rows"]]
    assert results == ["done"] * 4 + ["not done", "done", "not done"]
    for words in "a.example", "make check", "make test":
        assert words in section(document, "agent")
    assert '"destructive", "not enforced' in section(document, "approvals")
    ruled = spec(user, *flags, "--set", "commands.builtin=true", status=1)
    assert '"destructive", "denied' in section(ruled, "approvals")


BROKEN_WORDS = """{
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
    for (let text; (text = texts.nextNode()); )
        for (const word of text.data.matchAll(/(?<!\\S)[A-Za-z]{2,20}(?![^\\s.,;:])/g)) {
            const range = new Range();
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
    broken
}"""


@pytest.mark.slow
def test_the_page_opens_with_its_checks_and_breaks_no_word(user, browser):
    flags = write_policy(user)
    user.cordon("verify", *flags)
    browser.open(user.write("spec.html", user.cordon("spec", "--format", "html", *flags).stdout))
    assert browser.texts("h2")[0].endswith("Checks")
    for width in 1280, 700, 400:
        browser.resize(width, 900)
        assert browser.value(BROKEN_WORDS) == []
