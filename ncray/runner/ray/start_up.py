"""What a Ray worker does before its first trial."""

from ncray.core.imports import import_quickly
from ncray.runner.placement.devices import hide_gpus
from ncray.runner.specs import TrialSpec


def import_training(spec: TrialSpec) -> None:
    """Import torch and the training code. A trial without a GPU then sees none."""
    if not spec.resources.gpus_per_worker:
        hide_gpus()
    import_quickly("ncray.runner.worker", "torch._dynamo")  # torch's first optimiser imports its compiler.
