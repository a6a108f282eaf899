"""Ray's driver, in the child process that `start.py` starts: `python -m ncray.runner.driver STATE HOME`."""

import os
import shutil
import sys
from itertools import chain
from pathlib import Path

from ncray.core.errors import InputError
from ncray.core.locations import PACKAGE
from ncray.core.processes import die_with_parent
from ncray.runner.specs import ExperimentSpec
from ncray.runner.start import EXPERIMENT, MESSAGES, READY, REFUSAL


def main(state: Path, home: str) -> None:
    die_with_parent(lambda: shutil.rmtree(state, ignore_errors=True))
    experiment = ExperimentSpec.model_validate_json((state / EXPERIMENT).read_bytes())
    cluster = experiment.cluster

    import ray  # These imports are slow, so they wait until the process is sure to die with its parent.

    from ncray.runner import preflight, setbacks, tuner

    def tell(message: str) -> None:
        with (state / MESSAGES).open("a", encoding="utf-8") as file:
            file.write(message + "\n")

    if cluster.address is None:
        ray.init(
            address="local",
            num_cpus=cluster.total.cpus,
            num_gpus=cluster.total.gpus,
            include_dashboard=False,
            object_store_memory=100 * 2**20,  # Only settings and metrics pass through the object store.
            runtime_env={"env_vars": {"HOME": home}},
        )
    else:
        # Every node must run this copy of ncray. A submitted job has already shipped it.
        shipped = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "NCRAY_SHIPPED" in os.environ
        ray.init(cluster.address, runtime_env={} if shipped else {"py_modules": [str(PACKAGE)]})
    try:
        real_gpus = preflight.check(experiment, tell)
    except InputError as error:
        (state / REFUSAL).write_text(str(error), encoding="utf-8")
        os._exit(2)
    tell(READY)
    for this_round in chain([experiment], setbacks.later_rounds(experiment, tell)):
        for specs in this_round.groups:
            tuner.run_group(specs, this_round, real_gpus)
    os._exit(0)  # The parent kills a local Ray's processes, which is seconds faster than `ray.shutdown`.


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
