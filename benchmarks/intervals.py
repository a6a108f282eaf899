"""How fast the intervals are, and how often they hold the truth: `python benchmarks/intervals.py`.

It needs no dataset, and uses one core.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import threadpoolctl
from scipy.special import ndtr

import ncray
from ncray.core.locations import Locations
from ncray.scoring import bootstrap
from ncray.scoring.names import Metric
from ncray.scoring.scored import Scored
from ncray.scoring.sums import Floats, Integers
from ncray.store.history import Epoch
from ncray.store.output_folder import OutputFolder
from ncray.store.predictions import Predictions, Samples, write_predictions, write_samples
from ncray.store.result import TrialResult
from ncray.sweep import points, sweep_file
from ncray.sweep.fingerprints import InputCache
from ncray.sweep.planning import make_plan

AUROC, SEPARATION = Metric("test", "auroc"), 1.0
PATIENTS, IMAGES_EACH, STUDIES = 200, 5, 1_000
# Each case has its seeds, the spread of their true separations, and the share of noise that is a seed's own.
CASES = {
    "one model": (1, 0.0, 0.0),
    "3 seeds that err on the same patients": (3, 0.0, 0.0),
    "3 seeds that err on other patients": (3, 0.0, 0.5),
    "3 seeds, some better than others": (3, 0.15, 0.3),
    "3 seeds, some far better": (3, 0.5, 0.3),
    "10 seeds, some better than others": (10, 0.15, 0.3),
}


def as_logits(scores_n: Floats) -> Floats:
    return np.stack([np.zeros_like(scores_n), scores_n], axis=1)


def make_sweep(out: Path, images: int) -> None:
    """100 trials. Half of the images are positive, and each is its own patient, which is the slowest case."""
    grid = {"datasets": "colored_digits", "bias_ratios": "5%", "methods": ["vanilla", "lff"]}
    sweep, locations = sweep_file.read(grid | {"seeds": list(range(50))}), Locations.choose()
    folder, random = OutputFolder(out), np.random.default_rng(0)
    plan = make_plan(sweep, points.resolve(sweep, locations), folder, InputCache(locations, True))
    folder.create()
    folder.write_plan(plan)
    ids, labels_n, groups_n = np.arange(images).astype(str), np.arange(images) % 2, np.full(images, -1)
    write_samples(folder.samples(plan.cells[0]), {"test": Samples(ids, ids, {}, "group", [], "")})
    for trial in plan.trials():
        own, logits_nk = folder.trial(trial.key), as_logits(labels_n + random.normal(size=images))
        own.path.mkdir()
        own.write_history([Epoch(epoch=1, phase="", last_phase=True, timestamp=0, metrics={str(AUROC): 0})])
        stored = Predictions(labels_n, groups_n, {1: logits_nk.astype(np.float32)}, None, False, "")
        write_predictions(own.predictions, {"test": stored})
        own.finish(TrialResult(status="done"))


def speed() -> None:
    for images in (2_000, 20_000, 200_000):
        with tempfile.TemporaryDirectory() as scratch:
            make_sweep(Path(scratch), images)
            start = time.perf_counter()
            ncray.load(scratch).intervals(str(AUROC))
            print(f"100 trials of {images:,} images: {time.perf_counter() - start:.1f} s, with loading")


def study(
    random: np.random.Generator, seeds: int, spread: float, own_share: float
) -> tuple[Floats, Integers]:
    """Each seed's scores, and the labels. A patient's images share their label and 70% of their noise."""

    def noise() -> Floats:
        of_patients = random.normal(size=PATIENTS).repeat(IMAGES_EACH)
        return np.sqrt(0.7) * of_patients + np.sqrt(0.3) * random.normal(size=len(of_patients))

    labels_n, shared_n = (random.random(PATIENTS) < 0.3).repeat(IMAGES_EACH).astype(int), noise()
    scores = [
        random.normal(SEPARATION, spread) * labels_n
        + np.sqrt(1 - own_share) * shared_n
        + np.sqrt(own_share) * noise()
        for _ in range(seeds)
    ]
    return np.array(scores), labels_n


def coverage() -> None:
    by_patient, by_image = np.arange(PATIENTS).repeat(IMAGES_EACH), np.arange(PATIENTS * IMAGES_EACH)
    counts = {units: bootstrap.patient_draws(units) for units in (PATIENTS, len(by_image))}
    for case, (seeds, spread, own_share) in CASES.items():
        random, truth = np.random.default_rng(0), ndtr(SEPARATION / np.sqrt(2 + spread**2))
        covered = dict.fromkeys(("ncray", "resampling seeds", "ignoring patients"), 0)
        for _ in range(STUDIES):
            scores_sn, labels_n = study(random, seeds, spread, own_share)
            for name, units_n in (("ignoring patients", by_image), ("ncray", by_patient)):
                models = [Scored("test", as_logits(scores_n), labels_n, units_n) for scores_n in scores_sn]
                draws_sb = np.array([model.under(counts[units_n.max() + 1], AUROC) for model in models])
                found = bootstrap.interval(np.array([model.value(AUROC) for model in models]), draws_sb)
                covered[name] += found.low <= truth <= found.high
            resampled_sb = np.take_along_axis(draws_sb, random.integers(seeds, size=draws_sb.shape), axis=0)
            low, high = np.quantile(resampled_sb.mean(0), (0.025, 0.975))
            covered["resampling seeds"] += low <= truth <= high
        print(f"{case}: " + ", ".join(f"{name} {count / STUDIES:.1%}" for name, count in covered.items()))


if __name__ == "__main__":
    with threadpoolctl.threadpool_limits(1):
        speed()
        coverage()
