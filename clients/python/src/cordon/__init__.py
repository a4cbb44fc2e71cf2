"""Runs commands in cordon sandboxes. It drives the `cordon` program, and enforces nothing."""

from ._api import AsyncSandbox, Sandbox, run, run_async
from ._results import Change, Denial, Denied, Error, LimitReached, Refused, Result, TimedOut
from ._words import ExecOptions, Options

__all__ = [
    "AsyncSandbox",
    "Change",
    "Denial",
    "Denied",
    "Error",
    "ExecOptions",
    "LimitReached",
    "Options",
    "Refused",
    "Result",
    "Sandbox",
    "TimedOut",
    "run",
    "run_async",
]
