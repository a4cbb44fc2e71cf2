"""Runs commands in cordon sandboxes. It drives the `cordon` program, and enforces nothing."""

from ._api import (
    AsyncSandbox,
    Sandbox,
    prepare,
    prepare_async,
    run,
    run_async,
    sandboxes,
    sandboxes_async,
)
from ._background import Output
from ._handles import AsyncProcess, Process
from ._results import Change, Denial, Denied, Error, LimitReached, Refused, Result, TimedOut, Undone
from ._runs import RunInfo
from ._words import ExecOptions, Options, PolicyOptions, SpawnOptions, Where

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "Change",
    "Denial",
    "Denied",
    "Error",
    "ExecOptions",
    "LimitReached",
    "Options",
    "Output",
    "PolicyOptions",
    "Process",
    "Refused",
    "Result",
    "RunInfo",
    "Sandbox",
    "SpawnOptions",
    "TimedOut",
    "Undone",
    "Where",
    "prepare",
    "prepare_async",
    "run",
    "run_async",
    "sandboxes",
    "sandboxes_async",
]
