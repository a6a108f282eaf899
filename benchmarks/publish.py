"""Copy finished trials into docs/results: `python benchmarks/publish.py runs/colored_mnist runs/collapse`.

Each folder gives a CSV file of its own name, and the one named `collapse` also gives the figure.
"""

import sys
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import ncray
from ncray.report.figures import canvas
from ncray.report.measures import COLLAPSE, scale, with_unit

DOCS = Path(__file__).parents[1] / "docs"
SCORE = "test/acc_unbiased"
NAMES = ["trial", "bias_ratio", "method", "seed"]
COLUMNS = [*NAMES, "train.input_scale", "epoch", "epochs_run", "val/acc_unbiased", SCORE]
COLUMNS += ["test/acc_aligned", "test/acc_conflicting", *COLLAPSE]
CURVES = COLLAPSE | {"train/nc2_etf_w_centred": "NC2 (ETF) of the head", SCORE: with_unit(SCORE)}
del CURVES["train/nc2_etf_means"]


def trials(sweep: ncray.Results) -> pd.DataFrame:
    done = sweep.results.query("status == 'done'").filter(COLUMNS)
    scores = sweep.history.query("last_phase").groupby("trial")[SCORE]
    return done.join(pd.DataFrame({"last_epoch": scores.last(), "oracle": scores.max()}), on="trial")


def collapse_figure(history: pd.DataFrame) -> Figure:
    names = history["method"] + history["bias_ratio"].map(
        lambda ratio: ", unbiased data" if ratio == 0.9 else f", {ratio:.0%} conflicting"
    )
    looks = {name: canvas.look(number) for number, name in enumerate(names.unique())}
    figure, panels = canvas.panels("Colored MNIST", len(CURVES), 3, looks)
    for axes, (metric, title) in zip(panels, CURVES.items(), strict=True):
        for name, look in looks.items():
            seeds = (scale(metric) * history[metric])[names == name].groupby(history["epoch"])
            axes.plot(seeds.mean(), markevery=8, **look)
            axes.fill_between(
                seeds.min().index, seeds.min(), seeds.max(), color=look["color"], alpha=0.2, lw=0
            )
        canvas.finish(axes, title, log=metric in ("train/nc1", "train/nc2"))
    return figure


def main() -> None:
    for out in map(Path, sys.argv[1:]):
        sweep = ncray.load(out)
        trials(sweep).to_csv(DOCS / "results" / f"{out.name}.csv", index=False, float_format="%.6g")
        if out.name == "collapse":
            drawn = canvas.render(partial(collapse_figure, sweep.history))
            (DOCS / "images" / "collapse.png").write_bytes(drawn["png"])


if __name__ == "__main__":
    main()
