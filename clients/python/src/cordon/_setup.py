"""Calls of cordon that come before a sandbox."""

import json
import os
from collections.abc import Callable

from ._program import Program, Stream
from ._results import Json, Refused
from ._steps import Steps
from ._words import Options, Path, PolicyOptions, policy_words, sandbox_words


def checked_policy(options: Options) -> Steps[Json]:
    """The policy that such a sandbox would have, with its defaults."""
    words = ["check", "--json", *sandbox_words(options)]
    call = yield from Program(options.get("program")).call(words)
    if call.status:
        raise Refused(call.message)
    policy: Json = json.loads(call.stdout)
    return policy


def prepare(
    file: Path,
    options: PolicyOptions,
    on_output: Callable[[Stream, bytes], object] = lambda *_: None,
) -> Steps[None]:
    words = ["image", "prepare", "--yes", *policy_words(options), "--", os.fspath(file)]
    call = yield from Program(options.get("program")).call(words, on_output=on_output)
    if call.status:
        error = Refused(call.message)
        error.add_note(f"The output ended with:\n{call.stderr.decode(errors='replace')}")
        raise error
