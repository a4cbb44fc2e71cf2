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
from ._cells import Cell, CellError, InterpreterDied
from ._handles import AsyncInterpreter, AsyncProcess, Interpreter, Process
from ._pool import AsyncPool, Pool
from ._results import Change, Denial, Denied, Error, LimitReached, Refused, Result, TimedOut, Undone
from ._runs import RunInfo
from ._words import ExecOptions, Options, PolicyOptions, SpawnOptions, StartOptions, Where

__all__ = [
    "AsyncInterpreter",
    "AsyncPool",
    "AsyncProcess",
    "AsyncSandbox",
    "Cell",
    "CellError",
    "Change",
    "Denial",
    "Denied",
    "Error",
    "ExecOptions",
    "Interpreter",
    "InterpreterDied",
    "LimitReached",
    "Options",
    "Output",
    "PolicyOptions",
    "Pool",
    "Process",
    "Refused",
    "Result",
    "RunInfo",
    "Sandbox",
    "SpawnOptions",
    "StartOptions",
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
