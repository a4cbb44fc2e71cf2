"""Runs commands in cordon sandboxes. It drives the `cordon` program, and enforces nothing."""

from ._api import AsyncSandbox, Sandbox, prepare, prepare_async, run, run_async
from ._results import Change, Denial, Denied, Error, LimitReached, Refused, Result, TimedOut
from ._words import ExecOptions, Options, PolicyOptions, Where

__all__ = [
    "AsyncSandbox",
    "Change",
    "Denial",
    "Denied",
    "Error",
    "ExecOptions",
    "LimitReached",
    "Options",
    "PolicyOptions",
    "Refused",
    "Result",
    "Sandbox",
    "TimedOut",
    "Where",
    "prepare",
    "prepare_async",
    "run",
    "run_async",
]
