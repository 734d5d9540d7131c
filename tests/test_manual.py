"""The manual's examples print what it shows. ``distributed`` has the guide that needs a cluster."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import pages
from tests.pages import ROOT

DOCS = ROOT / "docs"
GUIDES = sorted(DOCS.glob("guides/*.md"))
FIRST_GUIDE = DOCS / "guides" / "predictions.md"
TOPICS = [page for page in sorted(DOCS.glob("*.md")) if "```pycon" in page.read_text("utf-8")]
TOPICS.append(DOCS / "diagnosing.md")
PAGES = [page for page in GUIDES + TOPICS if page != FIRST_GUIDE and page.stem != "scaling-out"]

WITHOUT_EXTRAS = """
import os, pathlib, sys
sys.modules.update(dict.fromkeys(["matplotlib", "pandas", "pyarrow", "scipy", "sklearn"]))
from tests import pages
os.chdir(sys.argv[2])
pages.check(pathlib.Path(sys.argv[1]).read_text("utf-8"))
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DOCS / "data", tmp_path / "data"))
    pages.check(page.read_text("utf-8"))


def test_the_first_guide_needs_no_extra(tmp_path):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, FIRST_GUIDE, tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_readme_prints_what_it_shows(tmp_path, monkeypatch):
    for folder in ("docs/data", "knn_numba/datasets"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    readme = (ROOT / "README.md").read_text("utf-8")
    for command in re.findall(r"^\.venv/bin/knn-numba [^&\n]+", readme, re.MULTILINE):
        pages.run(command)
    assert Path("scored.csv").read_text().count("setosa") == 50
    pages.check(readme)


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_has_no_code_that_is_not_run(guide):
    languages = {language for language, _ in pages.BLOCK.findall(guide.read_text("utf-8"))}
    assert languages <= {"console", "pycon"}


@pytest.mark.parametrize(
    "page", ["```pycon\n>>> 1 + 1\n3\n```", "```console\n$ knn-numba info absent.knn\nDone.\n```"]
)
def test_a_page_that_shows_another_output_fails(page):
    with pytest.raises(AssertionError, match=r"Got:|absent\.knn"):
        pages.check(page)
