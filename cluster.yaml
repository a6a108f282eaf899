# ray up cluster.yaml, then python sweeps/main.py. docs/how-to/aws.md has the steps before that.
# Fill in the four lines marked "edit". Until then, sweeps run on this machine.
# Ray's own checks of this file pass against a stand-in for AWS, but it has never been run on AWS.
cluster_name: ncray  # cluster-policy.json has this name too
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: EDIT-REGION  # edit: such as us-east-2
  cache_stopped_nodes: false  # terminate instances, where Ray would keep their disks

auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it schedules and tracks, and trains nothing
    node_config:
      InstanceType: r6i.xlarge
      # The set-up steps make this profile. Without one, Ray gives the head full rights to all of EC2 and S3.
      IamInstanceProfile: {Name: ncray-head}
      ImageId: &image EDIT-IMAGE  # edit: the region's Deep Learning Base AMI for Ubuntu, such as ami-0123456789abcdef0
      # Only an id keeps the instances in the group's VPC, where the file system is. A name does not.
      SecurityGroupIds: &group [EDIT-GROUP]  # edit: the security group's id, such as sg-0123456789abcdef0
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}  # Ray fills these in
    node_config:
      InstanceType: g5.12xlarge  # four A10G GPUs
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      SecurityGroupIds: *group
      BlockDeviceMappings: *disk

# Python and every library as in this clone's .venv. ncray's own code goes along with each sweep.
file_mounts:
  ~/ncray-setup/pyvenv.cfg: .venv/pyvenv.cfg
  ~/ncray-setup/constraints.txt: constraints.txt

setup_commands:
  - echo EDIT-EFS > ~/ncray-setup/efs  # edit: the file system's DNS name, such as fs-0123.efs.us-east-2.amazonaws.com
  # A new instance is busy with its own updates for some minutes. No dialog may open, since nobody can answer it.
  - >-
    for try in $(seq 30); do sudo apt-get update -qq &&
    sudo DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get install -y -qq nfs-common python3-venv && exit;
    sleep 10; done; exit 1
  # The file system enters fstab only once it has mounted, so a mistyped name can be corrected above.
  - >-
    mountpoint -q /mnt/ncray && exit; efs=$(cat ~/ncray-setup/efs):/;
    options=nfsvers=4.1,hard,timeo=600,noresvport,lookupcache=positive,actimeo=3,_netdev;
    sudo mkdir -p /mnt/ncray && sudo mount -t nfs4 -o $options $efs /mnt/ncray && sudo chown ubuntu /mnt/ncray &&
    sudo sed -i '\| /mnt/ncray |d' /etc/fstab && echo "$efs /mnt/ncray nfs4 $options 0 0" | sudo tee -a /etc/fstab
  - mkdir -p /mnt/ncray/data
  # Pinned, so that a node added weeks later gets the same patch of Python, as Ray demands.
  - test -x ~/uv/bin/uv || (python3 -m venv ~/uv && ~/uv/bin/pip install -q uv==0.13.15)
  - >-
    test -d ~/ncray-env || ~/uv/bin/uv venv ~/ncray-env
    --python "$(sed -n 's/^version[a-z_]* = \([0-9]*\.[0-9]*\).*/\1/p' ~/ncray-setup/pyvenv.cfg)"
  - ~/uv/bin/uv pip install -q --compile-bytecode --python ~/ncray-env -r ~/ncray-setup/constraints.txt
  - >-
    grep -q ncray-env ~/.bashrc || echo 'export PATH=~/ncray-env/bin:$PATH NCRAY_SHARED=/mnt/ncray
    NCRAY_DATA=/mnt/ncray/data NCRAY_CHECKPOINT_SECONDS=300
    RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # MLflow outlives `ray stop`, and the lock keeps a second one from starting.
  - >-
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_MODEL_CATALOG_URI= setsid nohup flock -n ~/mlflow.lock
    mlflow server --host 127.0.0.1 --port 5000 --workers 1 --backend-store-uri sqlite:///$HOME/mlflow.db
    --artifacts-destination ~/mlartifacts >> ~/mlflow.log 2>&1 < /dev/null & sleep 1
  - >-
    ulimit -n 65536; MLFLOW_TRACKING_URI=http://127.0.0.1:5000 ray start --head --port=6379
    --disable-usage-stats --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
