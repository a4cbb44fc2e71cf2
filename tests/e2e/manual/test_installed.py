"""What `make install` puts in place: programs, man pages and completions."""

import re
import subprocess

import pytest
from support.harness import BUILD, PATH, REPOSITORY, need, wait_for
from support.mcp import Server
from support.terminal import Terminal

pytestmark = pytest.mark.slow
# What is typed before a tab, and what the command line then holds.
COMPLETIONS = {
    "cordon ver": "cordon verify",
    "cordon image imp": "cordon image import",
    "cordon run --stag": "cordon run --staged",
    "cordon run --trust gen": "cordon run --trust generated",
    "cordon run --trust=gen": "cordon run --trust=generated",
    "cordon run --set tier=gv": "cordon run --set tier=gvisor",
    "cordon run -p stri": "cordon run -p strict.yaml",
    "cordon run -- cat stri": "cordon run -- cat strict.yaml",
    "cordon logs nig": "cordon logs nightly",
}
# Each shell, with Ctrl-T set to add its command line to the file `lines`, and to empty it.
SHELLS = {
    "bash": (
        ["bash", "--rcfile", "setup"],
        """. /usr/share/bash-completion/bash_completion
        bind -x '"\\C-t": echo "$READLINE_LINE" >>lines; READLINE_LINE='
        """,
    ),
    "zsh": (
        ["env", "ZDOTDIR=.", "zsh", "--no-global-rcs"],
        """fpath=($XDG_DATA_DIRS/zsh/site-functions $fpath); autoload compinit; compinit -u
        note() { print -r -- $BUFFER >>lines; BUFFER= }; zle -N note; bindkey -e '^T' note
        """,
    ),
    "fish": (
        ["fish", "--init-command", "source setup"],
        "bind \\ct 'commandline >>lines; commandline \"\"'\n",
    ),
}


def install(prefix, destdir=""):
    subprocess.run([REPOSITORY / "packaging/install", BUILD, prefix, destdir], check=True)


@pytest.fixture
def prefix(me):
    prefix = me.top / "pre fix"
    install(prefix)
    me.env |= {"PATH": f"{prefix}/bin:{PATH}", "XDG_DATA_DIRS": f"{prefix}/share"}
    return prefix


def test_the_installed_program_finds_its_helpers_and_protects_them(me, prefix):
    helper = "libexec/cordon/cordon-init"
    script = f"touch made; ! rm {helper}; ! touch bin/cordon-init"
    me.call(["cordon", "run", "--workspace", prefix, "--", "sh", "-c", script], status=None)
    assert (prefix / "made").exists() and (prefix / helper).exists()
    assert not (prefix / "bin/cordon-init").exists()


def test_a_command_in_libexec_protects_cordon_itself(me, prefix):
    me.program = str(prefix / "bin/cordon")
    server = Server(me, "--direct", "--workspace", prefix)
    server.call("run_command", argv=["touch", "bin/made"])
    for program in ("bin/cordon", "libexec/cordon/cordon-tools"):
        server.call("run_command", fails=True, argv=["rm", program])
        assert (prefix / program).exists()
    server.close()


@pytest.mark.parametrize("name", ["cordon-tools", "cordon-image"])
def test_a_program_in_libexec_runs_commands_only_for_cordon(me, prefix, name):
    done = me.call([prefix / "libexec/cordon" / name, "check"], status=125)
    assert "run `cordon` itself" in done.stderr


def test_destdir_is_in_no_file_and_uninstall_removes_only_ours(me):
    stage = me.top / "stage"
    install("/opt/x", stage)
    files = [path for path in stage.rglob("*") if path.is_file()]
    assert len(files) > 80 and not [f for f in files if bytes(stage) in f.read_bytes()]
    assert '"/opt/x/bin/cordon"' in (stage / "opt/x/share/cordon/apparmor-profile").read_text()
    other = stage / "opt/x/share/man/man1/cordon-bleu.1"
    other.write_text(".TH CORDON-BLEU 1\n")
    subprocess.run([REPOSITORY / "packaging/uninstall", "/opt/x", stage], check=True)
    assert [path for path in stage.rglob("*") if path.is_file()] == [other]


def test_each_command_has_a_clean_man_page_with_the_options_of_its_help(me, prefix):
    need("man")

    def options(text):
        return set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", text, re.MULTILINE)) - {"--help"}

    pages = {path.stem: path for path in prefix.glob("share/man/man?/*")}
    offered = me.cordon("help", "--complete", "").stdout.splitlines()[1:]
    assert {"cordon-" + line.split()[0] for line in offered} - pages.keys() == {"cordon-help"}
    assert "cordon-image-import" in pages
    for name, path in pages.items():
        shown = me.call(["man", "--warnings", "-l", path], env={"MANWIDTH": "1000"})
        assert shown.stderr == ""
        if name not in ("cordon", "cordon-policy", "cordon-setup"):
            usage = me.cordon(*name.split("-")[1:], "--help").stdout
            assert options(shown.stdout) == options(usage), name


@pytest.mark.parametrize("shell", SHELLS)
def test_a_tab_completes(me, prefix, shell):
    need(shell)
    argv, setup = SHELLS[shell]
    me.cordon("run", "--name", "nightly", "true")
    me.write("strict.yaml")
    for name in "setup", ".zshrc":
        me.write(name, setup + "touch lines\n")
    # fish would index every man page of the host.
    me.folder(me.home / ".local/share/fish/generated_completions")
    terminal = Terminal(me, *argv)
    wait_for(lambda: terminal.read() and me.exists("lines"), "the shell")
    for done, (typed, wanted) in enumerate(COMPLETIONS.items()):
        terminal.type(f"{typed}\t\x14")
        wait_for(lambda done=done: terminal.read() and me.read("lines").count("\n") > done, typed)
        assert me.read("lines").splitlines()[-1].strip() == wanted
