"""Whatever points at a page of the manual finds it."""

import re
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
INDEX = REPOSITORY / "docs" / "README.md"
MANUAL = sorted(REPOSITORY.glob("docs/**/*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*sorted(REPOSITORY.glob("*.md")), *MANUAL], ids=lambda page: str(page.relative_to(REPOSITORY))
)
def test_every_link_and_anchor_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    assert set(MANUAL) - {file for file, _ in links(INDEX)} == {INDEX}


def test_the_pages_that_code_and_shipped_files_name_exist():
    patterns = ("ncray/**/*.py", "benchmarks/*.py", "sweeps/*.*", "cluster*", "pyproject.toml")
    files = [file for pattern in patterns for file in REPOSITORY.glob(pattern)]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named
    assert [name for name in named if not (REPOSITORY / name).exists()] == []
