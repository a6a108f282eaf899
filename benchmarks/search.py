"""ASHA against the same search without cutting: epochs spent, and the accuracy of the final tables.

python benchmarks/search.py
"""

import tempfile
from pathlib import Path

import pandas as pd

import ncray

SWEEP = {
    "datasets": "colored_digits",
    "bias_ratios": "5%",
    "methods": ["vanilla", "logit_adjust", {"name": "etf_debias", "alpha": {"uniform": [0.1, 1]}}],
    "seeds": [0, 1, 2],
    "train": {"lr": {"loguniform": [1e-4, 1e-1]}, "weight_decay": {"loguniform": [1e-6, 1e-2]}},
}


def measure(scheduler: str, out: Path) -> pd.DataFrame:
    results = ncray.run(SWEEP | {"search": {"samples": 16, "scheduler": scheduler}}, out).results
    candidates = pd.read_csv(out / "search.csv")
    accuracy = (100 * results["test/acc_unbiased"]).groupby(results["method"])
    return pd.DataFrame(
        {
            "epochs": candidates.groupby("method")["epochs_run"].sum(),
            "winner": candidates[candidates["winner"]].set_index("method")["candidate"],
            "mean": accuracy.mean(),
            "std": accuracy.std(),
        }
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        measured = {name: measure(name, Path(scratch, name)) for name in ("asha", "none")}
    print(pd.concat(measured, axis=1).round(1).to_string())
    print(
        f"ASHA used {measured['asha']['epochs'].sum() / measured['none']['epochs'].sum():.0%} of the epochs."
    )


if __name__ == "__main__":
    main()
