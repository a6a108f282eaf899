"""The how-to from a new method to its paper, followed as a user would."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

import ncray
from tests.support import helpers, made_up
from tests.support.latex import compiled, needs_latex

PAGE = (Path(__file__).parents[2] / "docs" / "how-to" / "new-method.md").read_text(encoding="utf-8")
SHORTER = ("train.epochs=3", "search.samples=2", "search.scheduler=none", "seeds=[0, 1]")


@needs_latex
@pytest.mark.slow
def test_from_a_method_to_latex(tmp_path, monkeypatch, command, capsys):
    monkeypatch.chdir(tmp_path)
    method = helpers.example("new-method", "python")
    assert len(method.splitlines()) <= 20
    Path("focal.py").write_text(method)
    Path("paper.yaml").write_text(helpers.example("new-method", "yaml"))
    with helpers.tables_only():
        shorter = (word for each in SHORTER for word in ("--set", each))
        status, output, _ = command("run", "paper.yaml", "--in-process", *shorter)
    assert (status, "no penalty" in output) == (0, True)
    assert command(*shlex.split(helpers.example("new-method", "sh"))[1:])[0] == 0

    text = compiled(tmp_path, helpers.example("new-method", "latex"), "twocolumn", "booktabs,graphicx")
    text = " ".join(text.split())
    for words in ("Test scores", "Ablation", "no penalty", "gamma=0.5", "Costs", "6 epochs", "Ours"):
        assert words in text

    out = tmp_path / "runs" / "paper"
    results = ncray.load(out).results.query("method == 'focal'")
    full, without = results[results["ablation"].isna()], results.query("ablation == 'lam=0'")
    winner = ncray.load(out).candidates().query("method == 'focal' and winner").iloc[0]
    assert set(results["train.lr"]) == {winner["train.lr"]}
    assert set(results.query("ablation != 'lam=0'")["method.lam"]) == {winner["method.lam"]}
    assert (set(without["method.lam"]), list(without["seed"])) == ({0}, [0, 1])
    paired = without["test/acc_unbiased"].mean() - full["test/acc_unbiased"].mean()
    shown = made_up.table(out, "ablation").set_index("variant")["difference"]["lam=0"]
    assert float(shown.split()[0].lstrip("'")) == pytest.approx(100 * paired, abs=0.051)

    exec(re.findall("```python\n(.*?)```", PAGE, re.S)[1], {})
    assert "val/acc_unbiased" in capsys.readouterr().out
    assert not [name for name in ncray.load(out).candidates() if name.startswith("test/")]

    best = yaml.safe_load((out / "best.yaml").read_text())
    assert best["order"] == ["vanilla", "...", "focal"]
    assert {trial.key for trial in helpers.plan(out / "best.yaml").trials()} == set(
        ncray.load(out).results["trial"]
    )
