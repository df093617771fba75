"""The manual holds together."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).parents[2]
README = REPOSITORY / "README.md"
DOCS = sorted(REPOSITORY.glob("docs/**/*.md"))


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    found = (token.attrs["href"] for token in inline if token.type == "link_open")
    return [link for link in found if not re.match(r"\w+:", link)]


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[n + 1].content for n, it in enumerate(parsed) if it.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize(
    "page",
    [*REPOSITORY.glob("*.md"), *DOCS, *REPOSITORY.glob("tests/*/*.md")],
    ids=lambda page: str(page.relative_to(REPOSITORY)),
)
def test_every_relative_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_leads_to_every_page():
    assert set(DOCS) <= {REPOSITORY / link.partition("#")[0] for link in links(README)}
