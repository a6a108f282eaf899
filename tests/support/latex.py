"""Compiling what a report writes."""

import re
import shutil
import subprocess

import pytest

needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)


def compiled(folder, body, options, packages="booktabs"):
    """The text of an article. With booktabs alone, `\\resizebox` does not exist."""
    (folder / "paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage{{{packages}}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert log.returncode == 0, log.stdout[-2000:]
    assert not re.findall("Overfull.*|multiply.defined", log.stdout)
    assert "Float too large" not in log.stdout or "12pt" in options
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, text=True)
