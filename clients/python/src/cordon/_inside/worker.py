"""Runs cells in one namespace. Arguments: its line to the keeper, and the limits as JSON."""

# ruff: noqa: E402

from __future__ import annotations

import sys

# A file of the workspace must not stand in for one of these modules. Cells get the folder back.
CELL_PATH = sys.path[:]
sys.path[:] = filter(None, sys.path)

import ast
import io
import json
import linecache
import os
import signal
import struct
import traceback
import types
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder

# typing takes long to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PNG = b"\x89PNG\r\n\x1a\n"
PYPLOT = "matplotlib.pyplot"


class Answer:
    """The fields of one cell, within the limits."""

    def __init__(self, limits: dict[str, int]) -> None:
        self.limits, self.fields = limits, bytearray()
        self.images = self.image_bytes = 0
        self.is_cut = False
        self.drawn: list[object] = []

    def add(self, letter: bytes, content: bytes = b"") -> None:
        self.fields += struct.pack(">cI", letter, len(content)) + content

    def note_cut(self) -> None:
        if not self.is_cut:
            self.is_cut = True
            self.add(b"c")

    def add_text(self, letter: bytes, text: str) -> None:
        content, half = text.encode(errors="backslashreplace"), self.limits["text"] // 2
        if len(content) > 2 * half:
            content = content[:half] + content[-half:]
            self.note_cut()
        self.add(letter, content)

    def add_image(self, png: bytes) -> None:
        is_too_large = self.image_bytes + len(png) > self.limits["image_bytes"]
        if is_too_large or self.images == self.limits["images"]:
            self.note_cut()
            return
        self.images += 1
        self.image_bytes += len(png)
        self.add(b"i", png)

    def add_figure(self, figure: Any) -> None:
        if any(figure is other for other in self.drawn):
            return
        self.drawn.append(figure)
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        self.add_image(png.getvalue())

    def add_open_figures(self) -> None:
        """They are then closed, even one that cannot be drawn, or each later cell would fail."""
        if pyplot := sys.modules.get(PYPLOT):
            try:
                for number in pyplot.get_fignums():
                    self.add_figure(pyplot.figure(number))
            finally:
                pyplot.close("all")

    def add_value(self, value: Any) -> None:
        self.add_text(b"v", repr(value))
        figures = sys.modules.get("matplotlib.figure")
        if figures and isinstance(value, figures.Figure):
            self.add_open_figures()
            self.add_figure(value)
        elif hasattr(type(value), "_repr_png_"):
            png = value._repr_png_()
            # It may come with metadata.
            png = png[0] if isinstance(png, tuple) and png else png
            if isinstance(png, (bytes, bytearray)) and png.startswith(PNG):  # noqa: UP038
                self.add_image(bytes(png))

    def add_error(self, error: BaseException) -> None:
        report = traceback.TracebackException(type(error), error, error.__traceback__)
        # A syntax error has only the frames of this program and of `ast`.
        while report.stack and report.stack[0].filename in ("<string>", ast.__file__):
            del report.stack[0]
        if report.stack and report.stack[-1].name == "on_interrupt":
            del report.stack[-1]
        try:
            message = str(error)
        except Exception:
            message = "<str() failed>"
        self.add_text(b"n", type(error).__name__)
        self.add_text(b"m", message)
        self.add_text(b"t", "".join(report.format()))


class ShowReplacer:
    """Gives pyplot another `show` when it is imported. A backend could be switched away from."""

    def __init__(self, show: Callable[..., None]) -> None:
        self.show = show

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == PYPLOT else None
        if spec:
            load = spec.loader.exec_module

            def load_and_replace(module: Any) -> None:
                load(module)
                # pyplot sets attributes on it, which a method would not take.
                module.show = lambda *_, **__: self.show()

            spec.loader.exec_module = load_and_replace
        return spec  # type: ignore[no-any-return]


class Worker:
    def __init__(self, line: int, limits: dict[str, int]) -> None:
        os.set_inheritable(line, False)
        self.line, self.limits, self.pid = line, limits, os.getpid()
        self.answer, self.cells, self.is_in_cell = Answer(limits), 0, False
        # pickle and multiprocessing look for a cell's classes in `__main__`.
        self.own_module = sys.modules["__main__"]
        self.module = sys.modules["__main__"] = types.ModuleType("__main__")
        sys.meta_path.insert(0, ShowReplacer(lambda: self.answer.add_open_figures()))

    def on_interrupt(self, *_: object) -> None:
        if self.is_in_cell:
            raise KeyboardInterrupt

    def evaluate(self, code: str) -> None:
        name = f"<cell {self.cells}>"
        linecache.cache[name] = (len(code), None, io.StringIO(code, None).readlines(), name)
        tree = ast.parse(code, name)
        last = tree.body[-1] if tree.body else None
        final = None
        if isinstance(last, ast.Expr):
            final = compile(ast.Expression(last.value), name, "eval", dont_inherit=True)
            tree.body.pop()
        exec(compile(tree, name, "exec", dont_inherit=True), vars(self.module))
        if final and (value := eval(final, vars(self.module))) is not None:
            self.answer.add_value(value)

    def run(self, code: str) -> BaseException | None:
        failure = None
        signal.signal(signal.SIGINT, self.on_interrupt)
        try:
            try:
                self.is_in_cell = True
                os.write(self.line, b"b")
                try:
                    self.evaluate(code)
                except Exception as error:
                    failure = error
                # An interrupted cell has no time left to draw.
                self.answer.add_open_figures()
            finally:
                self.is_in_cell = False
        except BaseException as error:
            return failure or error
        return failure

    def serve(self) -> None:
        with open(self.line, "rb") as reader, open(self.line, "wb", closefd=False) as writer:
            while header := reader.read(8):
                code = reader.read(int.from_bytes(header, "big"))
                self.cells += 1
                error = self.run(code.decode(errors="surrogatepass"))
                for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                    with suppress(Exception):
                        stream.flush()  # type: ignore[union-attr]
                if os.getpid() != self.pid:
                    # A fork that has run to the end of the cell must not answer too.
                    status = error.code if isinstance(error, SystemExit) else error
                    os._exit(status if isinstance(status, int) else status is not None)
                if error is not None:
                    self.answer.add_error(error)
                fields, self.answer = self.answer.fields, Answer(self.limits)
                writer.write(struct.pack(">I", len(fields)) + fields)
                writer.flush()


def main() -> None:
    worker = Worker(int(sys.argv[1]), json.loads(sys.argv[2]))
    sys.argv[:], sys.path[:] = [""], CELL_PATH
    os.environ.setdefault("MPLBACKEND", "Agg")
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        # By lines, so that prints keep their order with a subprocess's, and survive a crash.
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    worker.serve()


if __name__ == "__main__":
    main()
