"""Tables as a paper prints them."""

import re

import numpy as np
import pytest

from ncray.analysis.statistics import Estimate
from ncray.report.document import Line, Section, Table, TableEntry
from ncray.report.formats import latex, paper
from tests.support import made_up
from tests.support.latex import compiled, needs_latex


def entry(value, n=3, why=""):
    return TableEntry(value, caveat=f"n={n}{why}", estimate=Estimate(n, 0, 0, 0))


def test_shared_names_go_to_the_caption_and_only_fewer_seeds_get_a_mark():
    lines = [
        Line(["A", "MLP", "1%"], {"x": entry("1.0 ± 0.1"), "y": entry("-2.0", 1, ", 2 failed")}),
        Line(["B", "MLP", "1%"], {"x": entry("3.0 ± 0.3")}),
        Line(["A", "MLP", "5%"], {"x": entry("5.0 ± 0.5"), "margin": TableEntry("+1")}),
    ]
    table = Table(
        "t", "T", ["dataset", "model", "ratio"], ["x", "y", "margin"], lines, [], [], {"margin": ""}
    )
    title, caption, grid, marks, _ = paper.arranged(table)
    assert (title, caption, marks) == (
        "T: MLP",
        ["Over n=3 seeds, unless marked."],
        {"a": "n=1, 2 failed"},
    )
    assert grid.rows == [("A", "1%"), ("A", "5%"), ("B", "1%")]
    assert [[number[:3] for number in row] for row in grid.numbers] == [
        [("1.0", "±0.1", ""), ("−2.0", "", "a")],
        [("5.0", "±0.5", ""), ("", "", "")],
        [("3.0", "±0.3", ""), ("", "", "")],
    ]


@pytest.mark.parametrize("seed", range(20))
def test_turning_and_dividing_keep_each_number_once_and_under_its_own_names(seed):
    random = np.random.default_rng(seed)
    rows = {tuple(f"{kind}{random.integers(6)}" for kind in "dmr") for _ in range(random.integers(1, 60))}
    columns = [f"c{number}" for number in range(random.integers(1, 25))]
    lines = [Line(list(row), {c: entry("".join([*row, c])) for c in columns}) for row in sorted(rows)]
    table = Table("t", "T", ["dataset", "model", "method"], columns, lines, [])
    arranged = paper.arranged(table)
    for grid in (arranged.grid, arranged.grid.turned()):
        for row, numbers in zip(grid.rows, grid.numbers, strict=True):
            for column, number in zip(grid.columns, numbers, strict=True):
                labels = re.findall(r"[dmrc]\d+", " ".join([arranged.title, *row, *column]))
                assert sorted(labels) == sorted(re.findall(r"[dmrc]\d+", number.main))
    printed = re.findall(
        r"d\dm\dr\dc\d+", latex.documents("s", [Section("", tables=[table])])["tables/t.tex"]
    )
    assert sorted(printed) == sorted(each.value for line in lines for each in line.entries.values())


@pytest.mark.slow
@needs_latex
@pytest.mark.parametrize(("make", "entries"), [(made_up.poster, 16 * 8), (made_up.twenty_methods, 4 * 20)])
def test_a_papers_main_table_is_one_float_in_one_column_and_in_two(tmp_path, command, make, entries):
    command("report", make(tmp_path).path, "--tables-only")
    source = (tmp_path / "report" / "tables" / "scores.tex").read_text()
    assert (source.count(r"\caption"), source.count(r"\label{tab:sweep-scores}")) == (1, 1)
    assert source.count("n=2") == 1
    assert "\\_" not in source
    for options in ("onecolumn", "twocolumn", "12pt", "12pt,twocolumn"):
        text = " ".join(compiled(tmp_path / "report", r"\input{tables/scores} Text.", options).split())
        assert len(re.findall(r"±\d", text)) == entries - 1
        for words in ("Colored MNIST", "ETF-Debias†", "n=2 seeds", "highest validation", "n=1, 1 pending"):
            assert words in text
    for options in ("onecolumn", "twocolumn"):
        compiled(tmp_path / "report", r"\input{table}", options)
