"""The examples on a page of the manual, to be run as a reader would."""

import re
from pathlib import Path

from support.harness import PATH, REPOSITORY


class Page:
    """`stand_ins` maps text on the page to what a test has in its place. Blocks come in order."""

    def __init__(self, op, path, stand_ins=None):
        text = (REPOSITORY / path).read_text()
        for shown, used in (stand_ins or {}).items():
            assert shown in text, shown
            text = text.replace(shown, str(used))
        self.op, self.blocks = op, re.findall(r"^```(\w+)\n(.*?)^```$", text, re.S | re.M)
        op.env["PATH"] = f"{Path(op.program).parent}:{op.env.get('PATH', PATH)}"

    def take(self, language):
        found, text = self.blocks.pop(0)
        assert found == language, text
        return text

    def save(self, language, path):
        return self.op.write(path, self.take(language))

    def run(self, count=1, **options):
        """That many blocks, in one shell."""
        return self.op.host("".join(self.take("sh") for _ in range(count)), **options)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        assert failure or not self.blocks, f"no test runs this: {self.blocks[0]}"
