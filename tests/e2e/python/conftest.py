import sys

import pytest
from support.python_client import PACKAGE, QUICK, use_client

sys.path.insert(0, str(PACKAGE / "src"))
import cordon


@pytest.fixture
def as_me(me, monkeypatch):
    use_client(me, monkeypatch)


@pytest.fixture
def box(as_me):
    with cordon.Sandbox(settings=QUICK) as sandbox:
        yield sandbox
