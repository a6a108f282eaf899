"""Statistics over seeds."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit


def over_seeds(scores: pd.DataFrame, cells: list[int]) -> pd.DataFrame:
    """`n`, `mean`, `std` and `ci95` for each cell and column. `cells` has the cell of each row of `scores`.

    `std` divides by n − 1, and `ci95` is the half-width of Student's 95% interval. Both need two seeds.
    """
    groups = scores.astype(float).groupby(np.array(cells))
    table = pd.DataFrame(
        {"n": groups.count().stack(), "mean": groups.mean().stack(), "std": groups.std().stack()}
    )
    table["ci95"] = stdtrit(table["n"] - 1, 0.975) * table["std"] / np.sqrt(table["n"])
    return table.rename_axis(["cell", "metric"])
