"""The child process that `start` starts: `python -m ncray.runner.driver STATE HOME`."""

import os
import shutil
import sys
from pathlib import Path

from ncray.core.errors import InputError
from ncray.core.locations import PACKAGE
from ncray.core.processes import die_with_parent
from ncray.runner.specs import ExperimentSpec
from ncray.runner.start import MESSAGES, ORDER, READY, REFUSAL


def main(state: Path, home: str) -> None:
    die_with_parent(lambda: shutil.rmtree(state, ignore_errors=True))
    order = ExperimentSpec.model_validate_json((state / ORDER).read_bytes())

    import ray

    from ncray.runner import (
        preflight,  # slow, so after the watch has begun
        tuner,  # slow, so after the watch has begun
    )

    def tell(message: str) -> None:
        with (state / MESSAGES).open("a", encoding="utf-8") as file:
            file.write(message + "\n")

    real_gpus = True
    if order.pool.address is None:
        ray.init(
            address="local",
            num_cpus=order.pool.total.cpus,
            num_gpus=order.pool.total.gpus,
            include_dashboard=False,
            object_store_memory=100 * 2**20,  # only settings and metrics pass through it
            runtime_env={"env_vars": {"HOME": home}},
        )
    else:
        # Every node runs this very code. A submitted job has brought it along already.
        shipped = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "NCRAY_SHIPPED" in os.environ
        ray.init(order.pool.address, runtime_env={} if shipped else {"py_modules": [str(PACKAGE)]})
        try:
            real_gpus = preflight.check_nodes(order, tell)
        except InputError as error:
            (state / REFUSAL).write_text(str(error), encoding="utf-8")
            os._exit(2)
    tell(READY)
    for jobs in order.groups:
        tuner.run_jobs(jobs, order, real_gpus)
    # The parent ends a private Ray's processes, which is seconds faster than Ray's own shutdown.
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
