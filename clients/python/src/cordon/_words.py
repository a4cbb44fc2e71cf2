"""Arguments as cordon's words. A value is joined to its option, or comes after `--`."""

import inspect
import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypedDict

Path = str | os.PathLike[str]
Argv = Sequence[str | bytes | os.PathLike[str]]


class Options(TypedDict, total=False):
    """What a sandbox is made with."""

    workspace: Path | None
    policy: Path | None
    settings: Mapping[str, object] | None
    program: Path | None


class ExecOptions(TypedDict, total=False):
    """What one command is run with."""

    input: bytes | str | None
    cwd: Path | None
    env: Mapping[str, str] | None
    timeout: float | None
    capture: int | None
    on_output: Callable[[Literal["stdout", "stderr"], bytes], object] | None


class RunOptions(Options, ExecOptions, total=False):
    pass


def check_names(given: Mapping[str, object], known: frozenset[str]) -> None:
    """A misspelt `policy` must not give a sandbox without one."""
    for name in given.keys() - known:
        raise TypeError(f"unexpected keyword argument {name!r}")


def _assignment(option: str, name: str, value: str) -> str:
    if not name or "=" in name:
        raise ValueError(f"{name!r} cannot be a name")
    return f"{option}={name}={value}"


def _yaml(value: object) -> str:
    # YAML takes neither a pair of surrogates nor every character unescaped.
    text = json.dumps(value, ensure_ascii=False, default=os.fspath)
    return re.sub("[\x7f-\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def has_policy(options: Options) -> bool:
    return options.get("policy") is not None or bool(os.environ.get("CORDON_POLICY"))


def _stated(settings: Mapping[str, object], section: str, key: str, default: object) -> object:
    """A key is given by its whole name, or within its section. The last one counts."""
    for name, value in settings.items():
        if name == f"{section}.{key}":
            default = value
        elif name == section and isinstance(value, Mapping):
            default = value.get(key, default)
    return default


def settings_of(options: Options) -> dict[str, object]:
    settings = dict(options.get("settings") or {})
    has_folder = options.get("workspace") is not None
    mode = _stated(settings, "workspace", "mode", "staged" if has_folder else "empty")
    if mode != "empty" and not has_folder:
        raise ValueError(f"the mode {mode!r} needs a folder; pass workspace=")
    last = {"workspace.mode": mode}
    # Nobody would know that a question is waiting.
    if not has_policy(options):
        last["approvals.enabled"] = _stated(settings, "approvals", "enabled", False)
    # These come last, since a whole section among the settings replaces what came before it.
    return {name: value for name, value in settings.items() if name not in last} | last


def start_words(options: Options) -> list[str]:
    words = ["start", "--attached", "--json"]
    if (policy := options.get("policy")) is not None:
        words.append(f"--policy={os.fspath(policy)}")
    for key, value in settings_of(options).items():
        words.append(_assignment("--set", key, _yaml(value)))
    if (workspace := options.get("workspace")) is not None:
        words.append(f"--workspace={os.fspath(workspace)}")
    return words


def exec_words(run: str, argv: Argv, options: ExecOptions) -> list[str]:
    check_names(options, ExecOptions.__optional_keys__)
    if isinstance(argv, str | bytes):
        raise TypeError('a command is a list of words; for a shell, write ["sh", "-c", script]')
    if inspect.iscoroutinefunction(options.get("on_output")):
        raise TypeError("on_output is called and not awaited, so it must be a plain function")
    words = ["exec", run]
    if options.get("on_output") is None:
        words.append("--json")
    if (capture := options.get("capture")) is not None:
        words.append(f"--capture={capture}B")
    if (cwd := options.get("cwd")) is not None:
        words.append(f"--cwd={os.fspath(cwd)}")
    if (timeout := options.get("timeout")) is not None:
        words.append(f"--timeout={math.ceil(timeout * 1000)}ms")
    words += [_assignment("--env", *pair) for pair in (options.get("env") or {}).items()]
    return [*words, "--", *map(os.fsdecode, argv)]
