"""The manual's pages, parsed."""

import functools
import re
from pathlib import Path

import attrs
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


@attrs.frozen
class Block:
    page: str
    line: int
    language: str
    text: str

    @property
    def file(self):
        """The file that its first line names, in a comment."""
        match = re.match(r" ?# (\w+\.\w+)\n", self.text)
        return match and match[1]

    def __str__(self):
        return f"{self.page}:{self.line}"


@functools.cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def blocks(page):
    return [
        Block(page, token.map[0] + 1, token.info, token.content)
        for token in tokens(page)
        if token.type in ("fence", "code_block")
    ]


def headings(page):
    stream = tokens(page)
    return [_plain(stream[at + 1]) for at, token in enumerate(stream) if token.type == "heading_open"]


def inlines(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def rows(page):
    """Each row of each table: the `##` heading above it, and the code spans of each of its cells."""
    section, cells, stream = None, [], tokens(page)
    for at, token in enumerate(stream):
        if token.type == "heading_open" and token.tag == "h2":
            section = _plain(stream[at + 1])
        elif token.type == "td_open":
            cells.append([child.content for child in stream[at + 1].children if child.type == "code_inline"])
        elif token.type == "tr_close" and cells:
            yield section, cells
            cells = []


def _plain(inline):
    return "".join(child.content for child in inline.children)
