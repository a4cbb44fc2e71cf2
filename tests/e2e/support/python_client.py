"""The Python client's source, and the examples in its pages."""

import re

from support.harness import REPOSITORY

PACKAGE = REPOSITORY / "clients/python"


def examples(page, language):
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
