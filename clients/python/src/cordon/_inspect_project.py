"""A task's configuration for Docker, as a Compose file for cordon."""

import os
from collections.abc import Mapping
from pathlib import Path

from inspect_ai.util import ComposeConfig, is_compose_yaml, is_dockerfile
from inspect_ai.util._sandbox.docker.config import COMPOSE_DOCKERFILE_YAML

from . import _compose
from ._compose import Project
from ._results import Json, Refused

METADATA = "SAMPLE_METADATA_"


def is_for_docker(config: object) -> bool:
    """A Compose file of any name is told from a policy by its `services`, which have images."""
    if not isinstance(config, str):
        return isinstance(config, ComposeConfig)
    if is_dockerfile(config) or is_compose_yaml(config):
        return True
    try:
        services = _compose.load(Path(config))["services"].values()
    except Refused:
        return False
    return any("image" in service or "build" in service for service in services)


def uses_metadata(config: object) -> bool:
    is_file = isinstance(config, str) and not is_dockerfile(config)
    return is_file and METADATA in repr(_compose.load(Path(str(config))))


def _default_service(document: Json) -> str:
    marked = [name for name, service in document["services"].items() if service.get("x-default")]
    return str(marked[-1]) if marked else "default"


def project_of(config: object, metadata: Mapping[str, object]) -> tuple[Project, str]:
    """The project, and the service that is the sandbox."""
    if isinstance(config, ComposeConfig):
        document = config.model_dump(mode="json", by_alias=True, exclude_none=True)
        project = _compose.store(document, Path.cwd())
        # The task's own code has named these.
        services = _compose.load(project.file)["services"].values()
        contexts = [os.path.normpath(s["build"]["context"]) for s in services if "build" in s]
        folders = [context for context in contexts if os.path.isabs(context)] or [project.folder]
        return Project(project.file, Path(os.path.commonpath(folders))), _default_service(document)
    file = Path(os.path.realpath(str(config)))
    if is_dockerfile(config):
        document = _compose.parse(COMPOSE_DOCKERFILE_YAML, "Inspect's template")
        document["services"]["default"]["build"]["dockerfile"] = _compose.literal(file.name)
        document["services"]["default"].pop("stop_grace_period", None)  # cordon would announce it
        return _compose.store(document, file.parent), "default"
    document, project = _compose.load(file), Project(file, file.parent)
    if uses_metadata(config):
        variables = {METADATA + k.replace(" ", "_").upper(): str(v) for k, v in metadata.items()}
        project = _compose.store(_compose.substitute(document, variables), file.parent)
    return project, _default_service(document)
