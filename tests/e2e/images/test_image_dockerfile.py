"""`cordon image build -f`: Dockerfiles."""

import json

import pytest
from support.environments import users_layer
from support.harness import need, wait_for
from support.images import Layout, imported, listed
from support.servers import web

extended = pytest.mark.extended


class Project:
    def __init__(self, op):
        need("buildah", "runsc")
        op.need_subordinate_ids()
        self.op, layout = op, Layout(op)
        self.layout = layout.publish(layout.image(users_layer()))
        self.base = imported(op, self.layout, "--label", "base:1")

    def words(self, text, *flags):
        return ["image", "build", "-f", self.op.write("Dockerfile", text), *flags]

    def build(self, text, *flags, **options):
        return self.op.cordon(*self.words(text, "--yes", *flags), **options)

    def failure(self, text, *flags, status=125):
        done = self.build(text, *flags, status=status)
        assert done.stdout == "" and len(listed(self.op)) == 1
        return done.stderr

    def sh(self, done, script):
        flags = ["--writable-root", "--user=image", "--set=workspace.mode=empty", "--tier=gvisor"]
        return self.op.sh(script, "--image", done.stdout.strip(), *flags).stdout


@pytest.fixture
def project(op):
    return Project(op)


def test_a_build_runs_on_gvisor_without_secrets_and_is_cached(project):
    op = project.op
    op.write(".env", "made-up-secret")
    op.write("source", "one\n")
    text = """ARG TAG
        FROM base:$TAG
        WORKDIR /app
        COPY --chown=app . .
        USER app
        RUN cat source > ~/copy; echo kept > /tmp/kept; echo ran-$(id -u)
        """
    first = project.build(text, "--build-arg", "TAG=1")
    assert "ran-777" in first.stderr and "STEP 3/" in first.stderr
    assert op.events()[0]["tier"] == "gvisor"
    shown = project.sh(first, "ls -A; stat -c %u source; cat ~/copy /tmp/kept")
    assert shown.split() == ["Dockerfile", "source", "777", "one", "kept"]
    again = project.build(text, "--build-arg", "TAG=1")
    assert again.stdout == first.stdout and "ran-777" not in again.stderr
    assert len(list(op.state.glob("parts/blob-*"))) == 3


@extended
@pytest.mark.parametrize("tier", ["container", "gvisor"])
def test_stages_mounts_and_deletions(project, tier):
    project.op.write("given", "given\n")
    text = f"""FROM base:1 AS first
        RUN --mount=source=given,target=/in --mount=type=cache,target=/cache \\
            cp /in /out; chown 5:6 /out; chmod 4711 /out; touch /cache/lost
        FROM other.example/base@{project.base} AS second
        COPY --from=first /out /out
        COPY --from=base:1 /etc/marker /copied
        VOLUME /data
        RUN rm -r /home/app /etc/marker; mkdir /home/app; echo data > /data/file
        FROM second
        RUN exit 1
        """
    done = project.build(text, "--target", "second", "--trust", "reviewed", "--tier", tier)
    script = "cat /out /copied /data/file; stat -c %u:%g:%a /out; ls /home/app; "
    script += "test ! -e /etc/marker; test ! -e /cache"
    assert project.sh(done, script) == "given\nfrom the image\ndata\n5:6:4711\n"
    project.op.cordon("image", "verify")


@extended
def test_a_changed_file_or_base_is_built_anew(project):
    op, text = project.op, "FROM base:1\nCOPY source /\nRUN cat /source /etc/marker > /both\n"
    for content in "one ", "two ":
        op.write("source", content)
        assert project.sh(project.build(text), "cat /both") == f"{content}from the image\n"
    other = project.build("FROM base:1\nRUN echo other > /etc/marker\n", "--label", "base:1")
    assert other.stdout and project.sh(project.build(text), "cat /both") == "two other\n"
    assert "is cached" not in project.build(text, "--no-cache").stderr
    op.cordon("gc", "--older-than", "1ms")
    assert not list(op.state.glob("builds/*"))


@extended
def test_only_setup_allow_is_reached(project, serve):
    mirror, other = serve(web([])), serve(web([]))
    grants = [f"--allow=127.0.0.1:{mirror.port}", f"--set=network.allow=[127.0.0.1:{other.port}]"]
    for line in "RUN wget -qO /got", "ADD":
        step = line + " http://127.0.0.1:{}/page" + " /got" * (line == "ADD")
        before = mirror.clients
        project.build(f"FROM base:1\n{step.format(mirror.port)}\n", *grants)
        done = project.build(f"FROM base:1\n{step.format(other.port)}\n", *grants, status=None)
        assert done.returncode and mirror.clients > before and other.clients == 0
    denied = project.build("FROM base:1\nRUN wget -q http://mirror.example/\n", status=1).stderr
    assert denied.count("not in setup.allow") == 1


@extended
def test_each_run_asks_unless_yes(project):
    op = project.op
    process = op.popen([op.program, *project.words("FROM base:1\nRUN touch /made\n")])
    (question,) = op.approvals()
    assert question["argv"][-1] == "touch /made"
    op.cordon("deny", question["id"])
    assert process.communicate(timeout=60)[0] == b"" and process.returncode == 126


@extended
def test_a_failure_says_why_and_makes_no_image(project):
    op = project.op
    op.write(".env", "made-up-secret")
    op.write(op.top / "outside", "outside")
    (op.workspace / "link").symlink_to(op.top / "outside")
    assert "status 3" in project.failure("FROM base:1\nRUN exit 3\n", status=3)
    assert {run["outcome"] for run in json.loads(op.cordon("ps", "-a", "--json").stdout)} == {
        "failed"
    }
    assert "1 hidden file" in project.failure("FROM base:1\nCOPY .env /\n")
    # buildah reads and writes at once, and tells of whichever side fails first.
    assert "STEP 2/2: COPY link /" in project.failure("FROM base:1\nCOPY link /\n")
    assert project.failure("FROM base:1\nFORM x\n").endswith('instruction: "FORM"\n')
    filling = "FROM base:1\nRUN head -c 30000000 /dev/zero > /big\n"
    assert "limits.disk" in project.failure(filling, "--set=limits.disk=8m", status=124)
    op.host("head -c 60000000 /dev/zero > big; tar -czf big.tgz big; rm big")
    adding = "FROM base:1\nADD big.tgz /\n"
    assert "limits.disk" in project.failure(adding, "--set=limits.disk=8m", status=124)
    leaking = "FROM base:1\nRUN echo $API_TOKEN > /kept\n"
    assert "value of API_TOKEN" in project.failure(leaking, "--env=API_TOKEN=made-up-token")
    in_history = "FROM base:1\nARG GIVEN\nRUN true\n"
    flags = ["--env=API_TOKEN=made&up-token", "--build-arg=GIVEN=made&up-token"]
    assert "value of API_TOKEN" in project.failure(in_history, *flags)
    assert "has no scan" in project.failure("FROM base:1\n", "--set=image.fail_on=high")


@extended
def test_a_killed_build_leaves_no_sandbox_and_the_next_one_works(project):
    op = project.op
    process = op.popen([op.program, *project.words("FROM base:1\nRUN sleep 100\n", "--yes")])

    def running():
        return json.loads(op.cordon("ps", "--json").stdout)

    wait_for(lambda: len(running()) == 2, "the RUN")
    process.kill()
    wait_for(lambda: not running(), "the sandboxes' end")
    project.build("FROM base:1\nRUN true\n")


@extended
def test_what_buildah_cannot_see_is_not_taken_from_its_cache(project):
    text = "FROM base:1\nRUN --mount=source=given,target=/in echo $(cat /in) $WORD > /out\n"
    for given, word in ("a", "1"), ("b", "1"), ("b", "2"), ("a", "2"):
        project.op.write("given", given)
        done = project.build(text, f"--env=WORD={word}")
        assert project.sh(done, "cat /out") == f"{given} {word}\n"
    assert "is cached" in project.build(text, "--env=WORD=2").stderr


@extended
def test_a_build_gets_nothing_of_another_but_the_layers_of_its_base(project):
    op = project.op
    other = op.write(op.top / "other/Dockerfile", "FROM base:1\nRUN touch /private\n")
    digest = op.cordon("image", "build", "--yes", "-f", other).stdout.strip()
    assert "giving the base" not in project.build("FROM base:1\n").stderr
    op.cordon("image", "export", digest, "layout")
    manifest = json.loads(op.read(f"layout/blobs/sha256/{digest[7:]}"))
    start_of_id = manifest["config"]["digest"][7:15]
    imported(op, project.layout, "--label", start_of_id)
    project.build(f"FROM {start_of_id}\nRUN test ! -e /private\n")
    (op.workspace / "up").symlink_to("/bases")
    for text, words in (
        ("FROM oci:/context/layout", "rejected by policy"),
        ("FROM base:1\nRUN --mount=source=up,target=/in ls /in", "must lie in the context"),
    ):
        assert words in project.build(f"{text}\n", status=125).stderr
