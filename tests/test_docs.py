"""The manual's links lead somewhere, and the README leads to every page."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


@cache
def anchors(page):
    """As GitHub makes them: a repeated heading gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    counts = Counter(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!\w+:)([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def is_broken(file, anchor):
    return not file.exists() or (anchor != "" and anchor not in anchors(file))


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [README, *MANUAL, *(ROOT / "examples").rglob("*.md")]
    assert [(page.name, *link) for page in pages for link in links(page) if is_broken(*link)] == []


def test_every_page_that_the_examples_and_the_chart_name_exists():
    files = [
        file
        for folder in ("examples", "deploy")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".go", ".yaml", ".txt")
    ]
    named = {
        found
        for file in files
        for found in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", file.read_text())
    }
    assert named
    assert [(name, anchor) for name, anchor in named if is_broken(ROOT / name, anchor)] == []


def test_the_readme_links_every_page():
    assert set(MANUAL) - {file for file, _ in links(README)} == set()
