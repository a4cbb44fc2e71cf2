"""Compose files that a harness would hand to Docker in pieces, as one file for cordon.

cordon reads and checks the result. Nothing here grants anything.
"""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ._results import Json, Refused

_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)(?:(:?[-?+])((?:[^{}]|\{[^{}]*\})*))?\})")


class Project(NamedTuple):
    file: Path
    folder: Path
    """Holds the contexts of its builds."""


class _Loader(yaml.SafeLoader):
    """YAML 1.1 would make a number of `22:22` and `3.10`, and a flag of `no`."""


def _flag_or_text(loader: _Loader, node: yaml.ScalarNode) -> bool | str:
    text: str = node.value
    return {"true": True, "false": False}.get(text.lower(), text)


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)
_Loader.add_constructor("tag:yaml.org,2002:bool", _flag_or_text)


def parse(content: bytes | str, file: object) -> Json:
    try:
        document = yaml.load(content, _Loader)
    except yaml.YAMLError as error:
        raise Refused(f"cannot read {file}: {error}") from error
    services = document.get("services") if isinstance(document, dict) else None
    if not isinstance(services, dict) or not all(isinstance(s, dict) for s in services.values()):
        raise Refused(f"{file} is not a Compose file: `services` must map names to services")
    return dict(document)


def load(file: Path) -> Json:
    try:
        return parse(file.read_bytes(), file)
    except OSError as error:
        raise Refused(f"cannot read {file}: {error.strerror}") from error


def literal(text: object) -> str:
    return str(text).replace("$", "$$")


def substitute(node: Any, variables: Mapping[str, str]) -> Any:
    """Fills in these variables, and leaves the others to cordon.

    With `--env`, the sandbox would see a value that the file gives only to a peer.
    """

    def value_of(found: re.Match[str]) -> str:
        name, operator, word = found[1] or found[2], found[3] or "", found[4]
        if name not in variables:
            return f"${{{name}{operator}{substitute(word, variables)}}}" if operator else found[0]
        is_set = bool(variables[name]) or not operator.startswith(":")
        if operator.endswith("+" if is_set else "-"):
            return _VARIABLE.sub(value_of, word)
        if operator.endswith("?") and not is_set:
            raise Refused(f"the variable {name} is empty: {word}")
        return literal(variables[name])

    if isinstance(node, dict):
        return {key: substitute(value, variables) for key, value in node.items()}
    if isinstance(node, list):
        return [substitute(item, variables) for item in node]
    return _VARIABLE.sub(value_of, node) if isinstance(node, str) else node


def _as_mapping(key: str, value: Any) -> Any:
    if key == "build" and isinstance(value, str):
        return {"context": value}
    if key in ("environment", "labels", "args") and isinstance(value, list):
        pairs = (str(item).partition("=") for item in value)
        return {name: text if equals else None for name, equals, text in pairs}
    if key in ("depends_on", "networks") and isinstance(value, list):
        entry = {"condition": "service_started"} if key == "depends_on" else None
        return dict.fromkeys(value, entry)
    return value


def merge(base: Any, override: Any, key: str = "") -> Any:
    """As with a second `-f`: mappings are merged, lists joined, and commands replaced."""
    base, override = _as_mapping(key, base), _as_mapping(key, override)
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {
            name: merge(base[name], value, name) if name in base else value
            for name, value in override.items()
        }
    is_command = key in ("command", "entrypoint", "test")
    if isinstance(base, list) and isinstance(override, list) and not is_command:
        return base + [item for item in override if item not in base]
    return override


def _whole(entry: Any, folder: Path, key: str) -> Any:
    """A path that starts at the folder, by itself or under the key."""
    if isinstance(entry, dict) and key in entry:
        return entry | {key: _whole(entry[key], folder, key)}
    if isinstance(entry, str) and not re.match(r"[$~]|\w+://|git@", entry):
        return os.path.join(literal(folder), entry)
    return entry


def _is_bind(volume: Any) -> bool:
    return volume.get("type") == "bind" if isinstance(volume, dict) else str(volume)[:1] == "."


def _variables_in(name: str, folder: Path) -> str:
    """cordon takes such a file only from beside the Compose file, so it is copied there."""
    file = Path(os.path.normpath(folder / name))
    if not file.is_relative_to(folder) or file.resolve() != file:
        raise Refused(f"{file} is outside {folder}, or behind a link")
    try:
        return file.read_text()
    except (OSError, UnicodeError) as error:
        raise Refused(f"cannot read {file}: {error}") from error


def _files_of(document: Json, folder: Path) -> dict[str, str]:
    """The files of a project that means the same in any other folder."""
    files = {".env": _variables_in(".env", folder)} if (folder / ".env").is_file() else {}

    def copies(entries: Any) -> Iterator[str]:
        for entry in entries if isinstance(entries, list) else [entries]:
            fields = entry if isinstance(entry, dict) else {"path": entry}
            name = str(fields.get("path"))
            if fields.get("required", True) or (folder / name).exists():
                files[copy := f"{len(files)}.env"] = _variables_in(name, folder)
                yield copy

    document = json.loads(json.dumps(document))  # so that no two services share an anchor's value
    if "include" in document:
        raise Refused(f"`include` works only in a file that cordon reads as it is, not in {folder}")
    for service in document["services"].values():
        if isinstance(build := _as_mapping("build", service.get("build")), dict):
            service["build"] = _whole({"context": "."} | build, folder, "context")
        if isinstance(volumes := service.get("volumes"), list):
            service["volumes"] = [
                _whole(v, folder, "source") if _is_bind(v) else v for v in volumes
            ]
        if service.get("env_file"):
            service["env_file"] = list(copies(service["env_file"]))
    return files | {"compose.yaml": yaml.safe_dump(document, sort_keys=False)}


def store(document: Json, folder: Path) -> Project:
    """Writes a project whose paths start at `folder`. The same project gets the same file, which
    lasts, so that it can be prepared by hand."""
    folder = folder.resolve()
    files = _files_of(document, folder)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    target = cache / "cordon/compose" / hashlib.sha256(repr(files).encode()).hexdigest()[:20]
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, text in files.items():
        with tempfile.NamedTemporaryFile(dir=target, delete=False) as draft:
            draft.write(text.encode())
        os.replace(draft.name, target / name)
    return Project(target / "compose.yaml", folder)
