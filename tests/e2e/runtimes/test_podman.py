"""What is special to Podman, on a service of the tests' own. `make test-tiers` has the rest."""

import json

import pytest
from support.engine import Podman, running_engine
from support.harness import need
from support.images import entry, store, system


@pytest.fixture(scope="module")
def podman():
    with running_engine(kind=Podman) as engine:
        yield engine
        assert engine.docker("ps", "-aq") == ""


@pytest.fixture
def flags(user):
    digest = store(user, system(entry("tmp/old"), entry("run/secrets/key", "made-up")))
    return "--runtime", "docker:crun", "--image", digest


def test_a_sandbox_starts_on_podman_with_blank_folders_of_its_own(user, podman, flags):
    script = "stat -c %u . $HOME; find /tmp /run/secrets -type f; touch new; ! touch /run/x"
    assert user.sh(script, *flags, env=podman.env).stdout.split() == [str(user.uid)] * 2
    changes = json.loads(user.cordon("diff", "last", "--json").stdout)
    assert "new" in json.dumps(changes)


def test_dockers_client_on_podmans_socket_gives_way(user, podman, flags):
    need("docker")
    done = user.run(*flags, "cat", "/etc/marker", env=podman.docker_env)
    assert done.stdout == "from the image\n"


def test_the_services_runtime_does_not_stand_in_for_another(user, podman, flags):
    refusal = user.refusal(*flags[2:], "--runtime", "docker:runsc", env=podman.env)
    assert "use --runtime docker:crun" in refusal
