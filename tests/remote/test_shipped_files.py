"""The cluster files and the Slurm script, as far as they can be run without a cluster."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from ncray.results.output_folder import OutputFolder
from tests.support.commands import REPOSITORY, finish, slow_sweep, started, wait_for

BOOTSTRAP = """
import json, os, sys
import boto3, yaml
from moto.server import ThreadedMotoServer
from ray.autoscaler._private.aws.config import bootstrap_aws
from ray.autoscaler._private.util import prepare_config, validate_config

server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
os.environ["AWS_ENDPOINT_URL"] = "http://%s:%d" % server.get_host_and_port()
ec2 = boto3.resource("ec2", "us-east-2")
vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")  # The region also has a default one.
subnet = vpc.create_subnet(CidrBlock="10.0.0.0/24", AvailabilityZone="us-east-2a")
ec2.meta.client.modify_subnet_attribute(SubnetId=subnet.id, MapPublicIpOnLaunch={"Value": True})
group = vpc.create_security_group(GroupName="ncray", Description="ncray")
before = len(list(ec2.security_groups.all()))
text = open(sys.argv[1]).read().replace("EDIT-REGION", "us-east-2").replace("EDIT-GROUP", group.id)
config = prepare_config(yaml.safe_load(text.replace("EDIT-IMAGE", next(iter(ec2.images.all())).id)))
validate_config(config)
nodes = [kind["node_config"] for kind in bootstrap_aws(config)["available_node_types"].values()]
print(json.dumps({
    "wanted": [[subnet.id], [group.id]],
    "got": [[node["SubnetIds"], node["SecurityGroupIds"]] for node in nodes],
    "new groups": len(list(ec2.security_groups.all())) - before,
}))
"""
VALIDATE = """
import sys, yaml
from ray.autoscaler._private.util import prepare_config, validate_config
for path in sys.argv[1:]:
    validate_config(prepare_config(yaml.safe_load(open(path))))
"""


def read(name):
    return yaml.safe_load((REPOSITORY / name).read_text())


def with_programs(folder, **scripts):
    """An environment in which these scripts stand in for programs."""
    (folder / "bin").mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    return os.environ | {"PATH": f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.mark.slow
def test_the_cluster_files_pass_rays_validation():
    finish(sys.executable, "-c", VALIDATE, REPOSITORY / "cluster.yaml", REPOSITORY / "cluster-lab.yaml")


@pytest.mark.parametrize(("name", "edits"), [("cluster.yaml", 4), ("cluster-lab.yaml", 3)])
def test_a_cluster_file_has_few_lines_to_edit_sound_shell_and_nothing_open(name, edits):
    lines, config = (REPOSITORY / name).read_text().splitlines(), read(name)
    assert ["# edit" in line for line in lines if "EDIT-" in line] == [True] * edits
    for commands in (value for key, value in config.items() if key.endswith("_commands")):
        for command in commands:
            assert "\n" not in command
            subprocess.run(["bash", "-n", "-c", f"({command})"], check=True)
    starts = " ".join(config["head_start_ray_commands"])
    # `ray up` switches the statistics on for this command, whatever the head's own environment says.
    for flag in ("--dashboard-host=127.0.0.1", "--host 127.0.0.1", "--disable-usage-stats"):
        assert flag in starts
    assert config["auth_mode"] == "token"


@pytest.mark.slow
@pytest.mark.cluster
def test_rays_aws_bootstrap_keeps_to_the_groups_vpc_and_opens_nothing(tmp_path):
    environment = {"HOME": str(tmp_path), "AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none"}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "MOTO_IAM_LOAD_MANAGED_POLICIES": "true"}
    ended = finish(sys.executable, "-c", BOOTSTRAP, REPOSITORY / "cluster.yaml", env=environment)
    found = json.loads(ended.stdout.splitlines()[-1])
    assert (found["got"], found["new groups"]) == ([found["wanted"]] * 2, 0)


def test_the_aws_set_up_opens_no_dialog_and_forgets_a_mistyped_file_system(tmp_path):
    programs = {
        "sudo": 'exec env "$@"',
        "apt-get": '[ $1 = update ] || [ "$DEBIAN_FRONTEND $NEEDRESTART_SUSPEND" = "noninteractive 1" ]',
        "mountpoint": "exit 1",
        "mount": '[[ "$*" == *fs-right* ]]',
        "chown": "",
        "sleep": "",
    }
    environment = {"HOME": str(tmp_path), "PATH": with_programs(tmp_path, **programs)["PATH"]}
    (tmp_path / "ncray-setup").mkdir()
    (tmp_path / "fstab").write_text(f"/dev/root / ext4\nfs-earlier:/ {tmp_path}/mount nfs4\n")

    def set_up(file_system):
        script = " && ".join(f"({command})" for command in read("cluster.yaml")["setup_commands"][:3])
        script = script.replace("/etc/", f"{tmp_path}/").replace("/mnt/ncray", f"{tmp_path}/mount")
        ended = subprocess.run(["bash", "-c", script.replace("EDIT-EFS", file_system)], env=environment)
        return ended.returncode, [line.split()[0] for line in (tmp_path / "fstab").read_text().splitlines()]

    assert set_up("fs-wrong") == (1, ["/dev/root", "fs-earlier:/"])
    assert set_up("fs-right") == (0, ["/dev/root", "fs-right:/"])


@pytest.mark.slow
@pytest.mark.cluster
def test_the_slurm_script_checkpoints_on_the_signal_and_queues_itself_again(tmp_path):
    environment = with_programs(tmp_path, scontrol=f'echo "$@" >> {tmp_path}/asked') | {"SLURM_JOB_ID": "7"}
    script, folder = REPOSITORY / "cluster.sbatch", OutputFolder(tmp_path / "out")
    job = ("bash", script, slow_sweep(tmp_path), folder.path, "--in-process")
    assert "#SBATCH --signal=B:USR1@" in script.read_text()

    with started(*job, prefix=[], env=environment) as first:
        wait_for(lambda: list(folder.path.glob("trials/*/history.jsonl")))
        first.send_signal(signal.SIGUSR1)
        error = first.communicate(timeout=120)[1]
    assert (first.returncode, "Stopped with checkpoints saved" in error) == (0, True)
    trial = folder.trial(next(folder.plan().trials()).key)
    before = trial.history()
    assert (trial.result(), (tmp_path / "asked").read_text()) == (None, "requeue 7\n")

    (tmp_path / "slow").unlink()
    finish(*job, env=environment)
    assert (trial.is_done(), trial.history()[: len(before)]) == (True, before)
    assert (tmp_path / "asked").read_text() == "requeue 7\n"


def test_ray_is_bound_to_the_tested_minor_version():
    major, minor = re.search(
        r"^ray==(\d+)\.(\d+)", (REPOSITORY / "constraints.txt").read_text(), re.M
    ).groups()
    needs = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"ray[default,train,tune]>={major}.{minor},<{major}.{int(minor) + 1}" in needs
