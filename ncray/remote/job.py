"""Running a request on a cluster's head or detached: `python -m ncray.remote.job FOLDER [STATUS_FILE]`."""

import contextlib
import os
import sys
from pathlib import Path

from ncray.core.errors import BAD_INPUT, INTERRUPTED, SOME_FAILED, InputError, RunnerError, Stopped
from ncray.core.locations import on_shared_mount
from ncray.remote.request import OUTPUT_STARTS, TRAINING_STARTS, RunRequest
from ncray.store.output_folder import OutputFolder

_SHOULD_MATCH = ("python", "ray", "torch")


def run(folder: Path) -> int:
    """Run the request that is saved in `folder`, and return the exit status."""
    from ncray.core.terminal import say
    from ncray.core.versions import versions
    from ncray.launch.launch import Launch, exit_status
    from ncray.sweep.sweep_file import Sweep

    request = RunRequest.read(folder)
    if request.base is None:
        # Leave the job's folder, which Ray replaces when a second node on this machine needs it.
        os.chdir(Path.home())
    out = OutputFolder(on_shared_mount(request.out))
    for name in _SHOULD_MATCH:
        submitted, here = request.versions.get(name, ""), versions().get(name, "")
        if submitted.split(".")[:2] != here.split(".")[:2]:
            say(f"Note: the cluster has {name} {here}, and your machine {submitted}.")
    try:
        sweep = Sweep.unpacked(request.sweep, folder, request.base or folder)
        launch = Launch(sweep, out.path, request.data_root, request.in_process, request.git_commit)
        results = launch.run(request.address, request.max_hours, on_start=lambda: say(TRAINING_STARTS))
    except Stopped:
        return INTERRUPTED
    except KeyboardInterrupt:  # A debugger that has no terminal quits like this.
        _record("a signal to end, or a breakpoint(), which cannot stop a detached run", out)
        return INTERRUPTED
    except (InputError, RunnerError) as error:
        say(f"ncray: {error}")
        _record(str(error), out)
        return BAD_INPUT if isinstance(error, InputError) else SOME_FAILED
    except Exception as error:
        _record(repr(error), out)
        raise
    return exit_status(launch.folder.plan(), results)


def _record(error: str, out: OutputFolder) -> None:
    """Save the error for `ncray status`, because nobody may be reading the log."""
    with contextlib.suppress(OSError):
        # A folder that was refused before it was ever locked is the user's.
        if not out.is_running() and (out.path / ".lock").exists():
            out.last_error.write_text(error, encoding="utf-8")


if __name__ == "__main__":
    print(OUTPUT_STARTS, file=sys.stderr, flush=True)
    status = run(Path(sys.argv[1]).resolve())
    if len(sys.argv) > 2:  # Nobody waits for a detached process, so its exit status goes into a file.
        with contextlib.suppress(FileNotFoundError):  # The output folder has been moved.
            Path(sys.argv[2]).write_text(str(status))
    sys.exit(status)
