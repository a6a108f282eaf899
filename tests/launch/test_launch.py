"""What a run decides before Ray starts."""

from ncray.store.output_folder import OutputFolder
from tests.support import helpers


def refused(command, *arguments):
    status, output, error = command("run", *arguments)
    assert (status, output, error.count("\n")) == (2, "", 1)
    return error


def test_an_unknown_sweep(command):
    assert "Did you mean quickstart?" in refused(command, "quikstart")
    assert "no sweep file" in refused(command, "absent.yaml")


def test_an_absent_data_root(command, tmp_path):
    assert "is not a folder" in refused(command, "--data-root", tmp_path / "absent", "--out", tmp_path)


def test_an_unwritable_folder(command, tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    assert "cannot write to the output folder" in refused(command, "--out", tmp_path / "file" / "out")


def test_a_second_driver(command, tmp_path):
    with OutputFolder(tmp_path).locked():
        assert "another ncray is running" in refused(command, "--out", tmp_path)


def test_other_peoples_results_are_not_overwritten(command, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert "would be overwritten" in refused(command, "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_trial_that_can_never_fit_is_refused_and_the_old_plan_kept(command, tmp_path):
    before = helpers.fill(tmp_path, helpers.small()).plan()
    arguments = ("--set", "resources.cpus_per_worker=9999", "--out", tmp_path)
    assert "needs 1 worker with 9,999 CPUs" in refused(command, *arguments)
    assert OutputFolder(tmp_path).plan() == before
    assert "would be refused" in command("run", "--dry-run", *arguments)[2]


def test_a_dry_run_needs_no_data_and_lists_what_is_missing(command, tmp_path):
    status, output, error = command("run", "--dry-run", "--set", "datasets=colored_mnist", "--out", tmp_path)
    assert status == 0
    assert "colored_mnist" in output
    assert "MNIST is missing. Looked for train-images-idx3-ubyte" in error
