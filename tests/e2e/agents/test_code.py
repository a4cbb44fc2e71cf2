"""`cordon code`, with a shell in the place of each client. test_code_clients.py has real ones."""

import json
import subprocess

import pytest
from support import providers as made_up
from support.harness import PATH, need, network
from support.model_runs import credential, leaks, model_flags
from support.servers import web

KEY = {"ANTHROPIC_API_KEY": made_up.API_KEY}
QUICK = ["--trust", "reviewed"]
CALL = """curl -sf --json '{"model": "m"}' """


@pytest.fixture
def code(user):
    """Each client is installed as npm would do it, and runs its last argument as a script."""
    for name in "claude", "codex", "gemini", "opencode", "aider":
        package = user.home / "tools/lib/node_modules" / name
        user.write(package / "main", f"#!/bin/sh\n. {package}/library", 0o755)
        user.write(package / "library", 'for last; do :; done; set -e; eval "$last"')
        (user.folder(user.home / "tools/bin") / name).symlink_to(package / "main")
    user.env["PATH"] = f"{user.home}/tools/bin:{PATH}"

    def run(name, script, *flags, env=KEY, **options):
        return user.cordon("code", name, *flags, "--", script, env=env, **options)

    return run


def stand_in(providers):
    return [*QUICK, *model_flags(providers, "anthropic", {"model.provider": None})]


def test_with_no_policy_it_is_on_gvisor_and_synced_and_can_be_undone(user, code):
    need("runsc")
    user.write("file", "old\n")
    done = code("claude", "uname -r; echo $ANTHROPIC_API_KEY > file; touch ~/.npm/a")
    assert done.stdout == "4.4.0\n" and "goes only to api.anthropic.com" in done.stderr
    assert user.read("file") == "cordon-placeholder\n"
    assert list(user.state.glob("projects/*/cache-generated.1/npm/a"))
    user.cordon("undo")
    assert user.read("file") == "old\n"


def test_its_home_is_for_one_client_in_one_project(user, code):
    user.write(user.home / ".claude/CLAUDE.md", "Be brief.")
    user.write(user.home / ".claude/.credentials.json", "{}")
    script = "cd ~/.claude; cat CLAUDE.md; ! echo >> CLAUDE.md; ls -A; echo own > ../.claude.json"
    assert code("claude", script, *QUICK).stdout == "Be brief.CLAUDE.md\n"
    done = code("claude", 'echo "$1"; cat ~/.claude.json', *QUICK, "--continue")
    assert done.stdout == "--continue\nown\n"
    code("opencode", "test ! -e ~/.claude.json", *QUICK)
    other = user.folder(user.top / "other")
    assert "Onboarding" in code("claude", "cat ~/.claude.json", *QUICK, cwd=other).stdout


def test_its_home_is_bounded(user, code):
    flood = "head -c 9M /dev/urandom > ~/big; sleep 100"
    done = code("claude", flood, *QUICK, "--set", "limits.disk=1MiB", status=124)
    assert "home grew" in done.stderr and user.stored_result()["limit"] == "home"


def test_links_that_an_agent_leaves_in_its_home_lead_no_write_outside(user, code):
    outside = user.folder(user.top / "outside")
    env = {"GEMINI_API_KEY": made_up.GEMINI_KEY}
    code("gemini", f"rm -r ~/.gemini; ln -s {outside} ~/.gemini", *QUICK, env=env)
    code("gemini", "true", *QUICK, env=env)
    assert not list(outside.iterdir())


def test_nothing_that_it_leaves_in_its_home_stops_the_next_run(user, code):
    user.write(user.home / ".claude/CLAUDE.md", "Be brief.")
    script = (
        "cd; mv .cargo c; ln -s c .cargo; mv .claude d; ln -s d .claude; mv go g; echo own > go"
    )
    code("claude", f"{script}; chmod 0 .cache", *QUICK)
    done = code("claude", "cd; cat .claude/CLAUDE.md go.*; touch .cache/a .cargo/git/a", *QUICK)
    assert done.stdout == "Be brief.own\n" and "go was in the way" in done.stderr


def test_a_mount_from_the_home_is_in_its_home_too(user, code):
    folder = user.write(user.home / ".m2/repository/a", "mine").parents[1]
    code("claude", "test ! -e ~/.m2/repository/a", *QUICK)
    assert code("claude", "cat ~/.m2/repository/a", *QUICK, "--mount", folder).stdout == "mine"
    code("claude", "test ! -e ~/.m2/repository/a; touch ~/.m2/own", *QUICK)
    assert "the agent's own" in code("claude", "true", *QUICK, "--mount", folder).stderr


def test_a_host_that_is_allowed_for_the_project_is_listed_and_can_be_withdrawn(user, code, serve):
    target = f"a.example:{serve(web([])).port}"
    flags, fetch = [*QUICK, *network()], f"curl -sf http://{target}"
    unasked = [*flags, "--set", "approvals.enabled=false"]
    first = user.popen([user.program, "code", "claude", *flags, "--", fetch], env=KEY)
    user.cordon("approve", user.approvals()[0]["id"], "--for", "project")
    assert first.communicate(timeout=60)[0] == b"ok"
    assert json.loads(user.cordon("grants", "--json").stdout)["allow"] == [target]
    assert code("aider", fetch, *unasked).stdout == "ok" and not list(user.workspace.iterdir())
    code("claude", fetch, *unasked, cwd=user.folder(user.top / "other"), status=22)
    user.sh(fetch, *network(), status=22)
    user.cordon("revoke", "--allow", target)
    code("claude", fetch, *unasked, status=22)
    assert "is not stored" in user.cordon("revoke", "--allow", target, status=125).stderr


def test_the_first_format_of_a_projects_hosts_still_opens(user):
    user.cordon("grant", "--allow", "a.example")
    (file,) = user.state.glob("projects/*/project.json")
    file.write_text(json.dumps({"v": 1, "allow": ["b.example:443"], "path": str(user.workspace)}))
    assert user.cordon("grants").stdout == "b.example:443\n"
    file.write_text('{"v": 2, "allow": []}')
    assert "later version" in user.cordon("grants", status=125).stderr


@pytest.mark.parametrize(
    ("name", "file", "text", "url"),
    [
        ("codex", ".codex/auth.json", '{"OPENAI_API_KEY": "%s"}', "$OPENAI_BASE_URL/responses"),
        (
            "opencode",
            ".local/share/opencode/auth.json",
            '{"openrouter": {"type": "api", "key": "%s"}}',
            "$OPENAI_BASE_URL/chat/completions",
        ),
        (
            "aider",
            ".aider/oauth-keys.env",
            '\ufeff# mine\r\nexport OPENROUTER_API_KEY="%s"\r\n',
            "$OPENROUTER_API_BASE/chat/completions",
        ),
    ],
)
def test_a_key_that_the_client_has_saved_stays_outside(
    user, providers, code, name, file, text, url
):
    user.write(user.home / file, text % made_up.OPENAI_KEY, 0o600)
    done = code(name, f"env; {CALL} {url}", *stand_in(providers), env={})
    assert f"~/{file} stays outside" in done.stderr and len(providers.calls) == 1
    assert not leaks(user, providers, done.stdout, done.stderr)


def test_a_subscriptions_token_stays_outside_and_is_for_its_own_client(user, providers, code):
    env = credential(user, providers, "anthropic-oauth")
    script = (
        f"echo $CLAUDE_CODE_OAUTH_TOKEN:$ANTHROPIC_API_KEY; {CALL} $ANTHROPIC_BASE_URL/v1/messages"
    )
    done = code("claude", script, *stand_in(providers), env=env)
    assert done.stdout.startswith("cordon-placeholder:\n") and len(providers.calls) == 1
    assert "set one of" in code("opencode", "true", env=env, status=125).stderr


def test_each_key_goes_where_the_client_would_send_it(user, providers, code):
    env = KEY | credential(user, providers, "openai")
    env["ANTHROPIC_BASE_URL"] = "https://gateway.example/"
    script = f"{CALL} $ANTHROPIC_BASE_URL/v1/messages; {CALL} $OPENAI_BASE_URL/responses"
    code("aider", script, *stand_in(providers), env=env)
    assert [call.host for call in providers.calls] == ["gateway.example", "api.openai.com"]
    code("claude", 'test -z "$OPENAI_BASE_URL"', *QUICK, env=env)


def test_a_stated_provider_changes_no_keys_host(user, providers, code):
    env = KEY | credential(user, providers, "openai") | {"OPENAI_ORG_ID": "org-made-up"}
    env |= dict.fromkeys(["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"], "https://gateway.example/v1")
    stated = [*QUICK, *model_flags(providers, "anthropic")]
    done = code("claude", f"{CALL} $ANTHROPIC_BASE_URL/v1/messages", *stated, env=env)
    assert "only to gateway.example" in done.stderr
    for flags in stand_in(providers), [*QUICK, *model_flags(providers, "openai")]:
        code("codex", f"{CALL} $OPENAI_BASE_URL/responses", *flags, env=env)
        assert providers.calls[-1].headers["OpenAI-Organization"] == "org-made-up"
    assert [call.host for call in providers.calls] == ["gateway.example"] * 3
    other = ["--set", "model.others=[{provider: openai}]"]
    assert "must state" in code("aider", "true", *stated, *other, env=env, status=125).stderr


def test_a_base_url_is_only_for_the_clients_own_key(user, providers, code):
    env = KEY | dict.fromkeys(["OPENAI_BASE_URL", "GEMINI_API_BASE"], "https://gateway.example/v1")
    env |= {"CODEX_ACCESS_TOKEN": made_up.CODEX_TOKEN, "GOOGLE_API_KEY": made_up.GEMINI_KEY}
    stated = [*QUICK, "--set", "model.provider=openai"]
    assert "only to chatgpt.com" in code("codex", "true", *stated, env=env).stderr
    done = code("aider", "true", *stated, env=env | {"OPENAI_API_KEY": made_up.OPENAI_KEY})
    assert "from OPENAI_API_KEY" in done.stderr and "ANTHROPIC" not in done.stderr
    done = code("aider", "true", "--set", "model.provider=gemini", env=env, status=125)
    assert "must state" in done.stderr
    user.write(user.home / ".codex/auth.json", json.dumps({"OPENAI_API_KEY": "made-up"}), 0o600)
    done = code("codex", "true", *stated, "--set", "model.endpoint=https://a.example", status=125)
    assert "no credential" in done.stderr


def test_a_token_in_the_clients_virtual_environment_is_hidden(user):
    venv = user.home / "venv"
    user.write(venv / "pyvenv.cfg", "plain\n")
    user.write(venv / "pip.conf", "index-url = https://me:made-up-4f1c9be27d60@a.example/")
    user.write(venv / "bin/aider", f"#!/bin/sh\ncat {venv}/pyvenv.cfg {venv}/pip.conf", 0o755)
    env = KEY | {"PATH": f"{venv}/bin:{PATH}"}
    assert user.cordon("code", "aider", *QUICK, env=env).stdout == "plain\n"


def test_the_key_that_the_start_names_is_the_one_sent(user, providers, code):
    env = {"GOOGLE_API_KEY": "made-up-for-maps", "GOOGLE_GENERATIVE_AI_API_KEY": made_up.GEMINI_KEY}
    code("opencode", f"{CALL} $GEMINI_API_BASE/models/m:countTokens", *stand_in(providers), env=env)
    env = KEY | {"GEMINI_API_KEY": made_up.GEMINI_KEY}
    script = f"{CALL} $GEMINI_API_BASE/models/m:countTokens"
    gateway = {"GEMINI_API_BASE": "https://gateway.example/v1beta"}
    code("aider", script, *stand_in(providers), env=env | gateway)
    assert providers.calls[-1].host == "gateway.example"
    unclear = code(
        "aider", "true", "--set", "model.endpoint=https://a.example", env=env, status=125
    )
    assert "needs model.provider" in unclear.stderr


def test_instructions_behind_a_link_that_the_work_could_change_are_refused(user, code):
    (user.workspace / "rules.md").symlink_to(user.write(user.home / "notes", "mine"))
    (user.folder(user.home / ".claude") / "CLAUDE.md").symlink_to(user.workspace / "rules.md")
    assert "link" in code("claude", "cat ~/.claude/CLAUDE.md", *QUICK, status=125).stderr


def test_only_the_look_for_news_is_denied_without_a_question(user, code):
    # Nothing is approved, so nothing is dialled.
    fetch = "curl -sf https://raw.githubusercontent.com"
    argv = [user.program, "code", "codex", *QUICK, "--", f"! {fetch}; {fetch}"]
    work = user.popen(argv, env={"OPENAI_API_KEY": made_up.OPENAI_KEY}, stdout=subprocess.DEVNULL)
    user.cordon("deny", user.approvals()[0]["id"])
    assert work.wait(60) and len(user.events(event="approval.ask")) == 1
    assert "news" in user.events(event="net.deny")[0]["reason"]


@pytest.mark.parametrize(
    ("name", "flags", "env", "words"),
    [
        ("cursor", [], KEY, "none of claude, codex, gemini, opencode and aider"),
        ("claude", [], {}, "claude setup-token"),
        ("claude", [], KEY | {"PATH": "/none"}, "is not installed"),
        ("codex", ["--set", "model.provider=anthropic"], KEY, "cannot use"),
        ("claude", ["--set", "commands.default=ask"], KEY, "rules on commands"),
        ("claude", ["--set", "workspace.mode=empty"], KEY, "cannot be empty"),
    ],
)
def test_what_cannot_work_is_refused(code, name, flags, env, words):
    assert words in code(name, "echo it ran", *flags, env=env, status=125).stderr
