"""Small trials sharing one GPU, as `gpus_per_worker: 0.25` has them do, but without Ray.

python benchmarks/sharing.py [DATA_ROOT]
"""

import multiprocessing
import sys
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path

from loop import MNIST, colored_mnist, measuring, training, trial

from ncray.training.process import dedicate_to_training

EPOCHS, SHARERS = 40, (1, 2, 4, 8)


def worker(number: int, root: Path | None, everyone: Barrier) -> None:
    dedicate_to_training(threads=1)
    loop = trial(colored_mnist(root, seed=number), MNIST, cuda_graphs=True)
    for sharers in (max(SHARERS), *SHARERS):
        everyone.wait()
        for _ in range(EPOCHS if number < sharers else 0):
            training(loop)()
            measuring(loop)()
        everyone.wait()


def main() -> None:
    root, context = Path(sys.argv[1]) if sys.argv[1:] else None, multiprocessing.get_context("spawn")
    everyone = context.Barrier(max(SHARERS) + 1, timeout=300)
    for number in range(max(SHARERS)):
        context.Process(target=worker, args=(number, root, everyone), daemon=True).start()
    rates = {}
    for sharers in (max(SHARERS), *SHARERS):  # the first round warms up, and its rate is replaced
        everyone.wait()
        start = time.perf_counter()
        everyone.wait()
        rates[sharers] = sharers * EPOCHS / (time.perf_counter() - start)
    for sharers in SHARERS:
        print(f"{sharers} at once: {rates[sharers]:.1f} epochs a second, {rates[sharers] / rates[1]:.2f}×")


if __name__ == "__main__":
    main()
