"""The manual names what the product has, and its links lead somewhere."""

import re

import pytest

import structjit
from structjit import nn
from support import PAGES, ROOT


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_lists_every_public_name_and_header():
    listed = set(re.findall(r"`([\w.]+)`", (ROOT / "docs" / "reference.md").read_text()))
    headers = {path.name for path in (ROOT / "include" / "structjit").iterdir()}
    plumbing = {"structjit.hpp", "export.hpp", "call.hpp", "structjit.h"}
    assert {*structjit.__all__, *nn.__all__, *headers} - plumbing - listed == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_readme_leads_to_every_page():
    for page in PAGES[1:]:
        # The pages in a folder are listed by the page that has its name.
        index = page.parent.with_suffix(".md") if page.parent.parent == ROOT / "docs" else PAGES[0]
        assert f"({page.relative_to(index.parent)})" in index.read_text()
