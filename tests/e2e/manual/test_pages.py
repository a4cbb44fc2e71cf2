"""The manual's links, its table of pages, and the messages and files that it quotes."""

import re

from support.harness import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page).lower(), re.M)
    return [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def string_literals():
    """Those of src/, one to a line, with adjacent ones joined."""
    for path in REPOSITORY.glob("src/**/*.[ch]"):
        joined = re.sub(r'"\s*\n\s*"', "", path.read_text())
        yield from re.findall(r'"((?:[^"\\\n]|\\.)*)"', joined)


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in links(page):
            assert target.exists(), (page, target)
            assert not anchor or anchor in anchors(target), (page, target, anchor)


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(REPOSITORY / "README.md")}
    assert {page.resolve() for page in PAGES if page.name != "README.md"} <= listed


def test_every_source_file_that_is_named_exists():
    for page in PAGES:
        for path in re.findall(r"`((?:src|tests|scripts|bench)/[\w./-]*)`", prose(page)):
            assert (REPOSITORY / path).exists(), (page, path)


def test_every_common_error_is_still_in_the_source():
    page = prose(REPOSITORY / "docs/reference/errors.md")
    ours, _ = page.split("## Messages of other programs")
    messages = re.findall(r"`([^`]+)`", "".join(re.findall(r"^\|[^|]*", ours, re.M)))
    assert len(messages) > 30
    source = "\n".join(string_literals())
    for message in messages:
        pattern = ".+".join(map(re.escape, message.split("…")))
        assert re.search(pattern, source), message
