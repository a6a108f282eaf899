"""Copy finished trials into docs/results: `python benchmarks/publish.py runs/colored_mnist runs/collapse`.

Each folder gives a CSV file of its own name, and some also give the manual's figures.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import ncray
from ncray.report.figures import canvas
from ncray.report.measures import COLLAPSE, scale, with_unit
from ncray.store.output_folder import OutputFolder
from ncray.sweep import keys

DOCS = Path(__file__).parents[1] / "docs"
SCORE = "test/acc_unbiased"
NAMES = ["trial", "dataset", "model", "bias_ratio", "method", "seed"]
SETTINGS = ["method.groups", "method.target", "train.class_weights", "train.input_scale"]
COLUMNS = [*NAMES, *SETTINGS, "epoch", "epochs_run", "val/acc_unbiased", SCORE]
COLUMNS += ["test/acc_aligned", "test/acc_conflicting"]
COLUMNS += [f"{split}/{score}" for split in ("train", "test") for score in COLLAPSE]
COLUMNS += ["test/nc1_bias", *(f"train/nc{n}_{kind}" for n in (1, 4) for kind in ("aligned", "conflicting"))]
COLUMNS += [f"test/{score}_layer{layer}" for score in ("nc1", "nc1_bias") for layer in (1, 2, 3)]
COLUMNS += ["val/acc_guessed", "train/guessed_precision", "train/guessed_recall"]
STUDY = ["test/auroc", "test/probe_auroc"]
STUDY += [f"{score}/{sex}" for score in ("train/nc1", "test/f1") for sex in ("female", "male")]
# The sweeps on other data than Colored MNIST have these scores too.
SCORES_OF = {
    "adult": ["test/acc", "test/auroc", "test/acc_worst_group", "test/parity_gap"],
    "bar": ["test/acc"],
    "fairness_ham10000": STUDY,
    "multinli": ["test/acc", "test/acc_worst_group"],
    "two_shortcuts": ["test/acc_conflicting/left", "test/acc_conflicting/right"],
}
# Scores that are given at the last epoch as well as at the selected one.
FINAL_SCORES_OF = {"fairness_ham10000": ["train/nc4", *STUDY]}
CURVES = {
    "train/nc1": "NC1 on train",
    "test/nc1": "NC1 on test",
    "test/nc1_bias": "NC1 of the bias on test",
    "train/nc4": "NC4 on train",
    "test/nc4": "NC4 on test",
    SCORE: with_unit(SCORE),
}
TITLES = {"collapse": "Colored MNIST", "collapse_cnn": "Colored MNIST, on a convolutional network"}
# For a sweep, the figures of its report that the manual shows, by their names there.
FIGURES = {
    "collapse_cnn": {name: f"{name}-*-1pct" for name in ("gradients", "bias", "depth")},
    "fairness_ham10000": {"ham10000-collapse": "study-collapse-*"},
}


def trials(sweep: ncray.Results, name: str) -> pd.DataFrame:
    done = sweep.results.query("status == 'done'").filter(COLUMNS + SCORES_OF.get(name, []))
    epochs = sweep.history.query("last_phase")
    scores = epochs.groupby("trial")[SCORE]
    others = {"last_epoch": scores.last(), "oracle": scores.max()}
    if "val/acc_guessed" in epochs:
        ranked = epochs.sort_values("val/acc_unbiased", ascending=False, kind="stable")
        others["by_true_groups"] = ranked.groupby("trial")[SCORE].first()
    for score in FINAL_SCORES_OF.get(name, []):
        others[f"final {score}"] = epochs.groupby("trial")[score].last()
    return done.join(pd.DataFrame(others), on="trial")


def added(earlier: pd.DataFrame, rows: pd.DataFrame, out: Path) -> pd.DataFrame:
    """Join a file's rows and a folder's, which replace those of the same settings."""
    # A folder with part of a sweep has no column for a setting that varies only in the whole.
    details = {trial.key: trial.cell.details for trial in OutputFolder(out).plan().trials()}
    settings = pd.DataFrame([details[key] for key in rows["trial"]], index=rows.index)
    settings = settings.reindex(columns=earlier.columns.intersection(SETTINGS))
    both = pd.concat([earlier, rows.drop(columns=SETTINGS, errors="ignore").join(settings)])
    # A new revision changes only the second half of a key.
    return both[~both["trial"].map(keys.settings_part).duplicated(keep="last")]


def collapse_figure(history: pd.DataFrame, title: str) -> Figure:
    names = history["method"] + history["bias_ratio"].map(
        lambda ratio: ", unbiased data" if ratio == 0.9 else f", {ratio:.0%} conflicting"
    )
    looks = {name: canvas.look(number) for number, name in enumerate(names.unique())}
    figure, panels = canvas.panels(title, len(CURVES), 3, looks)
    for axes, (metric, heading) in zip(panels, CURVES.items(), strict=True):
        for name, look in looks.items():
            seeds = (scale(metric) * history[metric])[names == name].groupby(history["epoch"])
            axes.plot(seeds.mean(), markevery=len(seeds) // 5, **look)
            axes.fill_between(
                seeds.min().index, seeds.min(), seeds.max(), color=look["color"], alpha=0.2, lw=0
            )
        canvas.finish(axes, heading, log=metric != SCORE)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--add", action="store_true", help="keep the file's rows of other trials")
    arguments = parser.parse_args()
    for out in arguments.folders:
        sweep, file = ncray.load(out), DOCS / "results" / f"{out.name}.csv"
        rows = trials(sweep, out.name).replace({"dataset": {"csv": out.name}})
        if arguments.add:
            rows = added(pd.read_csv(file), rows, out)
        rows.to_csv(file, index=False, float_format="%.8g")
        if title := TITLES.get(out.name):
            drawn = canvas.render(partial(collapse_figure, sweep.history, title))
            (DOCS / "images" / f"{out.name}.png").write_bytes(drawn["png"])
        for name, pattern in FIGURES.get(out.name, {}).items():
            (figure,) = out.glob(f"report/figures/{pattern}.png")
            shutil.copy(figure, DOCS / "images" / f"{name}.png")


if __name__ == "__main__":
    main()
