"""A model and a service, from inside the runtimes that do not share the host's loopback."""

from contextlib import closing

import pytest
from support.harness import need
from support.model_runs import MESSAGES, counted, credential, model_flags
from support.provider_replies import INPUT, OUTPUT
from support.providers import API_KEY
from support.service_api import HOST, SECRET, Api

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "runtime",
    [
        "runsc",
        *(pytest.param(name, marks=pytest.mark.extended) for name in ("docker:runc", "qemu-tcg")),
    ],
)
def test_a_model_and_a_service_work_from_inside(user, builder, providers, tmp_path, runtime):
    need("curl")
    op = builder.equip(user, runtime)
    with closing(Api(tmp_path)) as api:
        roots = op.write(op.top / "roots.pem", providers.keys.ca.read_text() + api.ca.read_text())
        service = {"url": api.url, "secret": {"from_env": "KEY"}}
        settings = {
            "network.hosts": {"api.anthropic.com": providers.address, HOST: "127.0.0.1"},
            "network.ca_file": str(roots),
            "services": {"billing": service | {"rules": [{"method": "GET", "path": "/**"}]}},
        }
        script = f"""
            curl -sSf {api.url}/a; curl -sSf --noproxy '*' {api.url}/b
            for stream in false true; do
                curl -sSf --json '{{"model": "m", "stream": '$stream'}}' \\
                    "$ANTHROPIC_BASE_URL{MESSAGES}"
            done
            env; cat /etc/cordon/*.pem
        """
        env = credential(op, providers, "anthropic") | {"KEY": SECRET}
        out = op.sh(script, *model_flags(providers, "anthropic", settings), env=env).stdout
    assert out.startswith("okok") and "message_stop" in out
    assert [call.headers["authorization"] for call in api.calls] == [f"Bearer {SECRET}"] * 2
    assert counted(op.stored_result()) == (2, 2 * (INPUT + OUTPUT))
    assert SECRET not in out and API_KEY not in out
