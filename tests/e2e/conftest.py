import os
import shutil
import signal
import socket
import uuid
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path

import pytest
from support.browser import Browser
from support.guests import FixtureBuilder, works_on_copies
from support.harness import (
    BUILD,
    IS_ROOT,
    ORDINARY_UID,
    REPOSITORY,
    SANITIZED,
    Operator,
    unavailable,
    wait_for,
)
from support.image_tools import PROGRAMS, Registry, installed
from support.providers import Keys, Providers
from support.remote_runs import small_image
from support.scratch import copy_of, scratch_folder
from support.scripted_model import CLAUDE
from support.servers import Server
from support.tier_differences import is_left_out
from support.workspaces import NO_OVERLAY

CHOSEN = {}
ROOT_SUITE = ("test_direct", "test_image_run", "test_own_root", "test_staged", "test_synced")
pytest.register_assert_rewrite("support.fault_injection", "support.fault_scenario")


def pytest_addoption(parser):
    parser.addoption("--runtime", default="native", help="the runtime of every sandbox")
    parser.addoption("--only", choices=["root", "user"], help="who runs the quick `op` tests")


@pytest.fixture(autouse=True, scope="session")
def builder(request):
    with scratch_folder() as top, closing(FixtureBuilder(top)) as made:
        top.chmod(0o755)
        CHOSEN.update(builder=made, runtime=request.config.getoption("runtime"))
        yield made


@pytest.fixture(autouse=True)
def workspace_mode(request):
    marks = {mark.name for mark in request.node.iter_markers()}
    CHOSEN["mode"] = next(iter(marks & {"direct", "synced"}), None)


@pytest.fixture(autouse=True)
def time_limit():
    """A test that waits for a line which never comes must not hold up all the others."""
    # With -v, xdist now and then gives a worker another thread, which can set no handler.
    # There the alarm ends the worker, and that fails the test too.
    with suppress(ValueError):
        signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hung"))
    signal.alarm(240 if works_on_copies(CHOSEN["runtime"]) else 1200)
    yield
    signal.alarm(0)


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def is_run_by(who, item):
    return parameters_of(item).get("op", who) == who or item.get_closest_marker("slow")


def is_root_half_for_later(item):
    """`make test` has root's half only where root's sandbox is built in another way."""
    path = item.path
    is_kept = path.parent.name in ("boundary", "runtimes") or path.stem in ROOT_SUITE
    return parameters_of(item).get("op") == "root" and not is_kept


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    runtime = config.getoption("runtime")
    if runtime == "native":
        for item in filter(is_root_half_for_later, items):
            item.add_marker("extended")
    items[:] = [item for item in items if not is_left_out(runtime, item)]
    if runtime != "native":
        items[:] = [item for item in items if parameters_of(item).get("synced") != "overlay"]
    who = config.getoption("only")
    if who:
        items[:] = [item for item in items if is_run_by(who if IS_ROOT else "user", item)]


def pytest_sessionstart(session):
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.exit("run the tests through tests/isolate, or with `make test`", 2)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if os.environ.get("CI") and report.skipped and "cannot be had here" not in report.longrepr[2]:
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr[2]}"


@pytest.fixture(scope="session")
def built_program():
    with copy_of(BUILD.glob("cordon*")) if IS_ROOT else nullcontext(BUILD / "cordon") as program:
        yield program


@pytest.fixture(scope="session")
def program_with_static_init():
    """A sanitized cordon-init needs libraries that an image lacks, and calls that gVisor does."""
    static = [REPOSITORY / "build" / name for name in ("cordon-init", "cordon-bridge")]
    with copy_of([*BUILD.glob("cordon*"), *static]) as program:
        yield program


@pytest.fixture
def program(request):
    names = (
        "test_image",
        "test_gvisor",
        "test_own_root",
        "test_doctor",
        "test_microvm",
        "test_docker",
        "test_podman",
        "test_host",
        "test_confidential",
        "test_verify",
        "test_agent",
        "test_review",
        "test_batch_kinds",
        "test_batch_warm",
        "test_python_pool",
        "test_judge",
        "test_parser",
    )
    needs_static = SANITIZED and request.module.__name__.startswith(names)
    return request.getfixturevalue("program_with_static_init" if needs_static else "built_program")


@pytest.fixture(scope="session")
def delegated_cgroups():
    """Version 1 cgroups below our own that the ordinary user may subdivide."""
    made = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if IS_ROOT and {"memory", "pids", "cpu"} & set(controllers.split(",")):
            cgroup = Path(f"/sys/fs/cgroup/{controllers}{own}/cordon-test-{uuid.uuid4().hex}")
            cgroup.mkdir()
            os.chown(cgroup, ORDINARY_UID, ORDINARY_UID)
            made.append(cgroup)
    yield made
    for cgroup in made:
        # A stopped supervisor is still there for a moment after it has given up its lock.
        wait_for(lambda tasks=cgroup / "tasks": not tasks.read_text(), "the cgroup to empty")
        cgroup.rmdir()


@contextmanager
def operator(who, program, cgroups=()):
    if who == "root" and not IS_ROOT:
        pytest.skip("needs root")
    with scratch_folder() as top:
        person = Operator(top, who, program, cgroups if who == "user" else ())
        try:
            if CHOSEN["runtime"] != "native":
                CHOSEN["builder"].equip(person, CHOSEN["runtime"])
            if CHOSEN["mode"] == ("direct" if CHOSEN["runtime"] == "native" else "synced"):
                mode = {"workspace": {"mode": CHOSEN["mode"]}}
                person.use_policy((person.base_policy or {}) | mode)
            yield person
        finally:
            person.close()
            CHOSEN["builder"].take_back(person)


@pytest.fixture(params=["root", "user"])
def op(request, program, delegated_cgroups):
    """Runs the test once as root and once as an ordinary user."""
    with operator(request.param, program, delegated_cgroups) as person:
        yield person


@pytest.fixture
def root(program):
    with operator("root", program) as person:
        yield person


@pytest.fixture
def user(program, delegated_cgroups):
    with operator("user", program, delegated_cgroups) as person:
        yield person


@pytest.fixture(params=["overlay", "copy"])
def synced(request, op):
    """Like op, once for each kind of private view."""
    if op.runtime == "native" and request.param == "copy":
        op.folder(NO_OVERLAY).chmod(0o2755)
        op.write(f"{NO_OVERLAY}/.gitignore", "*")
    return op


@pytest.fixture
def me(program):
    """Whoever runs the tests, and so can read the checkout."""
    with operator("root" if IS_ROOT else "user", program) as person:
        yield person


@pytest.fixture
def limited(op):
    """Like op, for tests that state a limit which needs a cgroup."""
    if op.run("--memory", "1G", "--cpus", "1", "true", status=None).returncode:
        unavailable("no cgroup is delegated to this user")
    return op


@pytest.fixture
def user_without_cgroups(program):
    with operator("user", program) as person:
        person.run("true")
        if person.events()[0]["protections"]["limits_by"]["memory"] != "watchdog":
            unavailable("this user always has a cgroup")
        yield person


@pytest.fixture
def apart(op):
    """For `make stress`. The workspace is in memory, since an export syncs its file system."""
    from support.fault_scenario import set_apart, small_disk

    set_apart()
    with small_disk(op, op.workspace):
        yield


@pytest.fixture
def lab(builder, program):
    """Another machine, on which the test must leave nothing."""
    host = builder.started_host(program)
    yield host
    host.link.mend()
    host.await_clean()


@pytest.fixture
def on_host(lab, user):
    """Like user, with a policy that names it."""
    user.use_policy({"host": lab.introduce(user), "image": {"digest": small_image(user)}})
    yield user
    user.close()


@pytest.fixture
def serve():
    """Starts a servers.Server that lasts to the end of the test."""
    with ExitStack() as stack:
        yield lambda *args: stack.enter_context(closing(Server(*args)))


@pytest.fixture(scope="session")
def provider_keys():
    with scratch_folder() as folder:
        folder.chmod(0o755)
        yield Keys(folder)


@pytest.fixture
def providers(provider_keys):
    with closing(Providers(provider_keys)) as server:
        yield server


@pytest.fixture(scope="session")
def claude_folder():
    """Claude Code, where the ordinary user can reach it."""
    if not CLAUDE.exists():
        pytest.skip("scripts/install-claude-code has not run")
    with scratch_folder() as folder:
        folder.chmod(0o755)
        shutil.copy(CLAUDE, folder)
        yield folder


@pytest.fixture(scope="session")
def image_tools():
    """A folder with cosign, grype and trivy that the ordinary user can reach."""
    with scratch_folder() as folder:
        folder.chmod(0o755)
        for name, path in PROGRAMS.items():
            installed(path.parents[1])
            try:
                os.link(path, folder / name)
            except OSError:
                shutil.copy(path, folder / name)
        yield folder


@pytest.fixture
def browser():
    with scratch_folder() as folder, closing(Browser(folder)) as tab:
        yield tab
        assert not tab.problems and all(url.startswith("file:") for url in tab.requests)


@pytest.fixture
def registry():
    with scratch_folder() as folder, closing(Registry(folder)) as server:
        yield server
