"""Arguments as cordon's words. A value is joined to its option, or comes after `--`."""

import inspect
import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypedDict, cast

Path = str | os.PathLike[str]
Argv = Sequence[str | bytes | os.PathLike[str]]


class PolicyOptions(TypedDict, total=False):
    """What says how cordon is called, and under which policy."""

    workspace: Path | None
    policy: Path | None
    settings: Mapping[str, object] | None
    env: Mapping[str, str] | None
    program: Path | None


class Options(PolicyOptions, total=False):
    """What a sandbox is made with."""

    name: str | None
    image: str | None
    writable_root: bool
    user: str | int | None
    cwd: Path | None
    compose: Path | None
    service: str | None
    fork: str | None


class Where(TypedDict, total=False):
    """As whom a call acts, and in which peer."""

    user: str | int | None
    peer: str | None


class StartOptions(Where, total=False):
    """What anything in a sandbox is started with."""

    cwd: Path | None
    env: Mapping[str, str] | None


class SpawnOptions(StartOptions, total=False):
    """What a background process is started with."""

    timeout: float | None
    capture: int | None


class ExecOptions(SpawnOptions, total=False):
    """What one command is run with."""

    input: bytes | str | None
    on_output: Callable[[Literal["stdout", "stderr"], bytes], object] | None


class RunOptions(Options, ExecOptions, total=False):  # type: ignore[misc]
    """Both have `user`, `cwd` and `env`, with the same types."""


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


def _flags(options: Mapping[str, object], *names: str) -> list[str]:
    """The options that cordon knows by the same names."""
    return [
        f"--{name}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
        for name in names
        if (value := options.get(name)) is not None
    ]


def _set_words(settings: Mapping[str, object]) -> list[str]:
    return [_assignment("--set", key, _yaml(value)) for key, value in settings.items()]


def _env_words(env: Mapping[str, str] | None) -> list[str]:
    return [_assignment("--env", *pair) for pair in (env or {}).items()]


def policy_file(options: PolicyOptions) -> Path | None:
    policy = options.get("policy")
    return policy if policy is not None else os.environ.get("CORDON_POLICY") or None


def has_policy(options: PolicyOptions) -> bool:
    return policy_file(options) is not None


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
    has_folder = options.get("workspace") is not None or options.get("fork") is not None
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
    own = _flags(options, "name", "fork")
    return ["start", "--attached", "--json", *own, *sandbox_words(options)]


def heritage(options: Options) -> Options:
    """What a fork takes over. By then the current folder may be another."""
    kept = {**options, "name": None, "policy": policy_file(options)}
    for name in ("workspace", "policy", "compose"):
        if isinstance(path := kept.get(name), str | os.PathLike) and not os.path.isabs(path):
            kept[name] = outside(path)
    return cast(Options, kept)


def fork_options(run: str, inherited: Options, given: Options) -> Options:
    """Settings and variables are added, so that giving one does not drop the others."""
    # Several forks that applied their changes would conflict.
    layers = inherited.get("settings"), {"workspace.mode": "staged"}, given.get("settings")
    settings: dict[str, object] = {}
    for layer in filter(None, layers):
        settings = {name: value for name, value in settings.items() if name not in layer}
        settings.update(layer)
    env = {**(inherited.get("env") or {}), **(given.get("env") or {})}
    return {**inherited, **given, "settings": settings, "env": env, "fork": run}


def sandbox_words(options: Options) -> list[str]:
    return [
        *_flags(options, "policy"),
        *_set_words(settings_of(options)),
        *_env_words(options.get("env")),
        *_flags(options, "workspace", "image", "user", "cwd", "compose", "service"),
        *(["--writable-root"] if options.get("writable_root") else []),
    ]


def policy_words(options: PolicyOptions) -> list[str]:
    check_names(options, PolicyOptions.__optional_keys__)
    settings, env = options.get("settings") or {}, options.get("env")
    return [*_flags(options, "policy", "workspace"), *_set_words(settings), *_env_words(env)]


def copy_words(where: Where, *flags: str) -> list[str]:
    check_names(where, Where.__optional_keys__)
    return ["cp", *_flags(where, "user"), *flags, "--"]


def inside(run: str, path: Path, where: Where) -> str:
    peer = where.get("peer")
    if peer is not None and ":" in peer:
        raise ValueError(f"{peer!r} cannot be a peer's name")
    return f"{run}{'' if peer is None else f'/{peer}'}:{os.fspath(path)}"


def outside(path: Path) -> str:
    """Whole, so that it is taken for neither `-` nor RUN:PATH. An ending of `/.` stays."""
    return os.path.join(os.getcwd(), path)


def spawn_words(run: str, argv: Argv, options: SpawnOptions) -> list[str]:
    """Its output is streamed, so what to keep of it is the client's business."""
    check_names(options, SpawnOptions.__optional_keys__)
    streamed = {**options, "capture": None, "on_output": lambda *_: None}
    return exec_words(run, argv, cast(ExecOptions, streamed))


def exec_words(run: str, argv: Argv, options: ExecOptions) -> list[str]:
    check_names(options, ExecOptions.__optional_keys__)
    if isinstance(argv, str | bytes):
        raise TypeError('a command is a list of words; for a shell, write ["sh", "-c", script]')
    if inspect.iscoroutinefunction(options.get("on_output")):
        raise TypeError("on_output is called and not awaited, so it must be a plain function")
    words = ["exec", run, *_flags(options, "cwd", "user", "peer")]
    if options.get("on_output") is None:
        words.append("--json")
    if (capture := options.get("capture")) is not None:
        words.append(f"--capture={capture}B")
    if (timeout := options.get("timeout")) is not None:
        words.append(f"--timeout={math.ceil(timeout * 1000)}ms")
    return [*words, *_env_words(options.get("env")), "--", *map(os.fsdecode, argv)]
