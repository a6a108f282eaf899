"""The child process that `local` starts: `python -m ncray.engine.driver STATE HOME`."""

import os
import shutil
import sys
import threading
from pathlib import Path

from ncray.engine.jobs import Order
from ncray.engine.processes import kill_session


def main(state: Path, home: str) -> None:
    threading.Thread(target=_die_with_parent, args=(state,), daemon=True).start()
    order = Order.model_validate_json((state / "order.json").read_bytes())

    import ray

    from ncray.engine import tuning  # slow, so after the watch has begun

    ray.init(
        address="local",
        num_cpus=order.machine.cpus,
        num_gpus=order.machine.gpus,
        resources={tuning.TRIAL_SLOT: sum(map(len, order.groups))},
        include_dashboard=False,
        object_store_memory=100 * 2**20,  # only settings and metrics pass through it
        runtime_env={"env_vars": {"HOME": home}},
    )
    for jobs in order.groups:
        tuning.run_jobs(jobs, jobs[0].needs.trials_at_once(order.machine), order.storage)
    # The parent ends Ray's processes, which is seconds faster than Ray's own shutdown.
    os._exit(0)


def _die_with_parent(state: Path) -> None:
    """Standard input closes when the parent dies, even by kill -9."""
    os.read(sys.stdin.fileno(), 1)
    kill_session(os.getpid())
    shutil.rmtree(state, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
