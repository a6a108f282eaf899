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
from packaging.requirements import Requirement

from ncray.store.output_folder import OutputFolder
from tests.support.commands import REPOSITORY, finish, slow_sweep, started, wait_for

POLICY = REPOSITORY / "cluster-policy.json"
BOOTSTRAP = """
import json, os, sys
import boto3, botocore.client, yaml
from moto.server import ThreadedMotoServer
from ray.autoscaler._private.aws.config import bootstrap_aws, log_to_cli
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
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
iam = boto3.client("iam", "us-east-2")
if os.path.exists(sys.argv[2]):  # As in the manual's steps. moto checks the policy's grammar.
    iam.create_role(RoleName="ncray-head", AssumeRolePolicyDocument="{}")
    iam.put_role_policy(RoleName="ncray-head", PolicyName="workers", PolicyDocument=open(sys.argv[2]).read())
    iam.create_instance_profile(InstanceProfileName="ncray-head")
    iam.add_role_to_instance_profile(InstanceProfileName="ncray-head", RoleName="ncray-head")
config = bootstrap_aws(config)
log_to_cli(config)
head, worker = nodes = [kind["node_config"] for kind in config["available_node_types"].values()]
provider = AWSNodeProvider(config["provider"], config["cluster_name"])
(head_id,) = provider.create_node(config["head_node"] | head, {"ray-node-type": "head"}, 1)
profile = ec2.Instance(head_id).iam_instance_profile["Arn"].rpartition("/")[2]

# A worker's life, through every method of the provider that Ray's autoscalers call on the head.
calls, call = [], botocore.client.BaseClient._make_api_call
def recorded(client, name, arguments):
    calls.append([f"{client.meta.service_model.service_name}:{name}", arguments])
    return call(client, name, arguments)
botocore.client.BaseClient._make_api_call = recorded
(node,) = provider.create_node_with_resources_and_labels(worker, {"ray-node-type": "worker"}, 1, {}, {})
provider.non_terminated_nodes({})
for ask in ("is_running", "is_terminated", "internal_ip", "external_ip", "node_tags"):
    getattr(provider, ask)(node)
provider.set_node_tags(node, {"ray-node-status": "up-to-date"})
provider.terminate_nodes([node])
provider.post_process()
botocore.client.BaseClient._make_api_call = call
print(json.dumps({
    "wanted": [[subnet.id], [group.id]],
    "got": [[node["SubnetIds"], node["SecurityGroupIds"]] for node in nodes],
    "profile": profile,
    "roles": [role["RoleName"] for role in iam.list_roles()["Roles"]],
    "calls": calls,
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


@pytest.fixture(scope="module")
def on_moto(tmp_path_factory):
    """What Ray did with `cluster.yaml`, against a stand-in for AWS on loopback."""
    home = tmp_path_factory.mktemp("aws")
    environment = {"HOME": str(home), "AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none"}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "MOTO_IAM_LOAD_MANAGED_POLICIES": "true"}
    ended = finish(sys.executable, "-c", BOOTSTRAP, REPOSITORY / "cluster.yaml", POLICY, env=environment)
    return json.loads(ended.stdout.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.xdist_group("moto")
def test_rays_aws_bootstrap_keeps_to_the_groups_vpc_and_opens_nothing(on_moto):
    assert (on_moto["got"], on_moto["new groups"]) == ([on_moto["wanted"]] * 2, 0)


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.xdist_group("moto")
def test_the_aws_head_may_make_the_calls_of_rays_provider_and_no_others(on_moto):
    assert (on_moto["profile"], on_moto["roles"]) == ("ncray-head", ["ncray-head"])
    assert {action for action, _ in on_moto["calls"]} == set(
        re.findall(r'"(\w+:[A-Z*]\w*)"(?!:)', POLICY.read_text())
    )
    # moto enforces no conditions, so these are what the policy's rely on.
    (launch,) = (arguments for action, arguments in on_moto["calls"] if action == "ec2:RunInstances")
    (tagged,) = launch["TagSpecifications"]
    assert tagged["ResourceType"] == "instance"
    assert {"Key": "ray-cluster-name", "Value": "ncray"} in tagged["Tags"]
    assert "IamInstanceProfile" not in launch


def test_the_manual_makes_the_heads_profile_whose_policy_keeps_to_this_cluster():
    config, manual = read("cluster.yaml"), (REPOSITORY / "docs" / "how-to" / "aws.md").read_text()
    profile = config["available_node_types"]["head"]["node_config"].get("IamInstanceProfile", {})
    assert f"create-instance-profile --instance-profile-name {profile.get('Name')}\n" in manual
    assert f"file://{POLICY.name}" in manual
    statements = json.loads(POLICY.read_text())["Statement"]
    on_instances = [each for each in statements if ":instance/" in str(each["Resource"])]
    assert [each["Condition"]["StringEquals"] for each in on_instances] == [
        {"aws:RequestTag/ray-cluster-name": config["cluster_name"]},
        {"ec2:CreateAction": "RunInstances"},
        {"aws:ResourceTag/ray-cluster-name": config["cluster_name"]},
    ]
    assert [each["Action"] for each in statements if each["Resource"] == "*"] == ["ec2:DescribeInstances"]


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
    assert first.returncode == 0
    assert "Stopped with checkpoints saved" in error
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


def test_no_sqlalchemy_is_allowed_that_leaves_a_path_escaped():
    needs = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    (own,) = (each for each in map(Requirement, needs) if each.name == "sqlalchemy")
    assert "2.0.99" not in own.specifier
