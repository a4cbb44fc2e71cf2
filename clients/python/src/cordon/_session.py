"""What a sandbox can do, for both the blocking and the async class."""

import errno
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from . import _log, _runs, _words
from ._background import Background
from ._interpreter import Kernel
from ._program import Call, Enough, Program, Stream
from ._results import (
    Change,
    Denied,
    Error,
    Refused,
    Result,
    Undone,
    accept,
    change_of,
    file_error,
    undone_of,
)
from ._steps import Steps
from ._supervisor import Supervisor
from ._words import Argv, ExecOptions, Options, Path, SpawnOptions, StartOptions, Where

ASKS_NOBODY = 'With no policy, nobody is asked. settings={"commands.builtin": False} allows it.'


class Session:
    def __init__(self, options: Options) -> None:
        _words.check_names(options, Options.__optional_keys__)
        self.words = _words.start_words(options)
        self.mode = _words.settings_of(options)["workspace.mode"]
        self.has_policy, self.has_ended = _words.has_policy(options), False
        self.program = Program(options.get("program"))
        self.supervisor: Supervisor | None = None
        self.started_as: str | None = None
        self.heritage = _words.heritage(options)
        self.attaches_to: str | None = None
        self.is_entered = self.is_left = False
        self.owner = os.getpid()
        self.backgrounds: list[Background] = []
        self.kernels: list[Kernel] = []

    @property
    def id(self) -> str:
        if self.started_as is None:
            raise RuntimeError("the sandbox has not started; use it in a `with` block")
        return self.started_as

    def add_programs(self, folder: str, at: str) -> None:
        """Before the start. cordon keeps the entries of its own PATH that lie in a mount."""
        self.words.append(f"--mount={folder}:{at}")
        self.program.env["PATH"] = f"{self.program.env.get('PATH', os.defpath)}:{folder}"

    def aim_at(self, run: str) -> None:
        """Before the start, which then joins that sandbox and makes none."""
        if not isinstance(run, str):
            raise TypeError(f"a sandbox is given by its id or its name, and not by {run!r}")
        self.attaches_to, self.has_policy = run, True

    def start(self, warm: Supervisor | None = None) -> Steps[None]:
        self.is_entered, self.owner = True, os.getpid()
        if self.attaches_to is not None:
            return (yield from self._attach(self.attaches_to))
        self.supervisor = warm or Supervisor()
        starting = warm.take() if warm else self.supervisor.start(self.program, self.words)
        self.started_as = yield from starting

    def _attach(self, reference: str) -> Steps[None]:
        start = yield from _log.beginning(self.program, reference)
        run = start["run"]
        if not (yield from self._is_live(run)):
            raise Refused(f"run {run} has ended")
        if not start.get("gateway"):
            raise Refused(f"run {run} takes no requests; `cordon start` makes one that does")
        self.started_as, self.mode = run, start["workspace"]["mode"]

    def _is_live(self, run: str) -> Steps[bool]:
        return any(live.id == run for live in (yield from _runs.listed(self.program, False)))

    def claim(self) -> None:
        if self.is_entered:
            raise RuntimeError("a sandbox can be entered only once")
        self.is_entered = True

    def stop(self, is_raising: bool) -> Steps[None]:
        """The end of the block. A sandbox that was only attached to goes on."""
        self.has_ended |= self.attaches_to is None
        self.is_left = True
        # A forked child has none of the threads, and what runs is its parent's.
        if os.getpid() != self.owner:
            return
        for background in self.backgrounds:
            background.hang_up()
        error = (yield from self.supervisor.stop()) if self.supervisor else None
        for background in self.backgrounds:
            yield from background.kill()
        while self.kernels and not self.has_ended:
            # If the sandbox will not take the request, the interpreter goes when that does.
            with suppress(Error):
                yield from self.kernels.pop().close()
        if error and not is_raising:
            raise error

    def shut_down(self) -> Steps[None]:
        """Ends the sandbox, whoever started it."""
        run, self.has_ended = self.id, True
        yield from self.stop(is_raising=False)
        if self.attaches_to is not None:
            call = yield from self.program.call(["stop", run])
            if call.status:
                raise Error(call.message)

    def exec(self, argv: Argv, options: ExecOptions) -> Steps[Result]:
        try:
            return (yield from self._exec(argv, options))
        except Denied as error:
            self._explain(error)
            raise

    def _explain(self, error: Error) -> Error:
        if isinstance(error, Denied) and not self.has_policy and "approvals.enabled" in str(error):
            error.add_note(ASKS_NOBODY)
        return error

    def _check_within_block(self) -> None:
        """Nothing would end what is started later."""
        if self.is_left:
            raise Refused("the sandbox has ended" if self.has_ended else "its block has ended")

    def spawn(self, argv: Argv, options: SpawnOptions) -> Background:
        self._check_within_block()
        background = Background(self.program, self.id, argv, options, self._explain)
        self.backgrounds.append(background)
        return background

    def interpreter(self, python: Path, options: StartOptions) -> Steps[Kernel]:
        self._check_within_block()
        kernel = Kernel(self.exec, python, options)
        self.kernels.append(kernel)
        yield from kernel.start()
        return kernel

    def _exec(self, argv: Argv, options: ExecOptions) -> Steps[Result]:
        words, on_output = _words.exec_words(self.id, argv, options), options.get("on_output")
        since = time.time()
        call = yield from self.program.call(words, options.get("input"), on_output)
        if on_output is not None:
            return accept((yield from _log.ending(self.program, self.id, call, since)))
        if not call.stdout.endswith(b"\n"):
            raise Error(call.message)
        fields = json.loads(call.stdout)
        # `exec` says this too when the supervisor dies under a command that has started.
        if fields["outcome"] == "refused" and fields["id"] is None:
            fields = yield from _log.ending(self.program, self.id, call, since)
        if self.supervisor and self.supervisor.notices:
            of_start, self.supervisor.notices = self.supervisor.notices, []
            fields["notices"] = [*of_start, *fields.get("notices", ())]
        return accept(fields)

    def _check_copy(self, call: Call, since: float, path: Path) -> Steps[None]:
        if call.status:
            accept((yield from _log.ending(self.program, self.id, call, since)))
            raise file_error(call.message, os.fspath(path))

    def read(self, path: Path, size: int | None, where: Where) -> Steps[bytes]:
        if size is not None and size < 0:
            raise ValueError("size cannot be negative")
        content, since = bytearray(), time.time()

        def take(stream: Stream, chunk: bytes) -> None:
            if stream == "stdout":
                content.extend(chunk)
                if size is not None and len(content) > size:
                    del content[size:]
                    raise Enough

        words = [*_words.copy_words(where), _words.inside(self.id, path, where), "-"]
        try:
            call = yield from self.program.call(words, on_output=take)
        except Enough:
            return bytes(content)
        yield from self._check_copy(call, since, path)
        return bytes(content)

    def write(self, path: Path, content: bytes | str, where: Where) -> Steps[None]:
        since = time.time()
        words = [*_words.copy_words(where), "-", _words.inside(self.id, path, where)]
        call = yield from self.program.call(words, content)
        yield from self._check_copy(call, since, path)

    def upload(self, source: Path, target: Path, where: Where) -> Steps[None]:
        # Otherwise this would look like a refusal by the sandbox.
        os.lstat(source)
        since = time.time()
        paths = _words.outside(source), _words.inside(self.id, target, where)
        call = yield from self.program.call([*_words.copy_words(where), *paths])
        yield from self._check_copy(call, since, target)

    def download(self, source: Path, target: Path, held: bool, where: Where) -> Steps[None]:
        since = time.time()
        words = _words.copy_words(where, *(["--held"] if held else []))
        paths = _words.inside(self.id, source, where), _words.outside(target)
        call = yield from self.program.call([*words, *paths])
        yield from self._check_copy(call, since, source)

    def commit(self, label: str | None) -> Steps[str]:
        labels = [] if label is None else [f"--label={label}"]
        call = yield from self.program.call(["image", "commit", *labels, self.id])
        if call.status:
            raise Refused(call.message)
        return call.stdout.decode().strip()

    def changes(self) -> Steps[list[Change]]:
        call = yield from self.program.call(["diff", "--json", self.id])
        if call.status:
            raise Error(call.message)
        return [change_of(item) for item in json.loads(call.stdout)]

    def export(self, to: Path | None, held: bool) -> Steps[list[Change]]:
        if self.mode == "empty":
            return (yield from self._copy_out(to, held))
        if self.mode == "direct" and not held:
            raise Refused("a direct workspace is the real folder, so only held files are exported")
        words = ["export", "--json", self.id, *(["--held"] if held else [])]
        if to is not None:
            words.append(f"--to={os.fspath(to)}")
        call = yield from self.program.call(words)
        if not call.stdout:
            raise Refused(call.message)
        items = json.loads(call.stdout)
        if call.status:
            left = [
                f"{item['path']}: {item['reason']}"
                for item in items
                if item.get("reason") and not item.get("exported")
            ]
            raise Error(f"not all was exported: {'; '.join(left) or call.message}")
        return [change_of(item) for item in items if item.get("exported", not item["held"])]

    def undo(self, paths: Sequence[Path]) -> Steps[list[Undone]]:
        words = ["undo", "--json", self.id]
        if paths:
            # cordon would start them at the current folder, if that is within the workspace.
            top = (yield from _log.beginning(self.program, self.id))["workspace"].get("path", "")
            words += ["--", *(os.path.join(top, path) for path in paths)]
        call = yield from self.program.call(words)
        if not call.stdout:
            raise Refused(call.message)
        items = json.loads(call.stdout)
        if call.status:
            left = [f"{item['path']}: {item['reason']}" for item in items if not item["done"]]
            raise Error(f"not all was undone: {'; '.join(left) or call.message}")
        return [undone_of(item) for item in items]

    def _copy_out(self, to: Path | None, held: bool) -> Steps[list[Change]]:
        """Nothing of an empty workspace is staged, so `cordon export` would find nothing."""
        if to is None:
            raise Refused("an empty workspace has no folder to go back to; name one")
        if self.has_ended:
            raise Refused("an empty workspace is gone after its block; export within it")
        # A copy overwrites, which an export to another folder never does.
        if os.path.lexists(to) and os.listdir(to):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), os.fspath(to))
        target = os.path.join(os.path.abspath(to), "")
        yield from self.download(".", target, held, {})
        changes = yield from self.changes()
        return [change for change in changes if os.path.lexists(target + change.path)]
