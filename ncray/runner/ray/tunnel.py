"""An SSH tunnel to a head's dashboard, in a child process: `python -m ncray.runner.ray.tunnel FILE PORT`."""

import sys

from ncray.core.processes import die_with_parent

SSH_FAILED = "SSH to it failed"
_DASHBOARD = 8265

if __name__ == "__main__":
    die_with_parent()
    from ray.autoscaler.sdk import run_on_cluster

    try:
        run_on_cluster(sys.argv[1], port_forward=(int(sys.argv[2]), _DASHBOARD))
    except Exception as error:
        sys.exit(SSH_FAILED if str(error).startswith("Command failed") else " ".join(str(error).split()))
