# ray up cluster.yaml, then python sweeps/main.py. docs/cluster.md has the steps before that.
# Fill in the three lines marked "edit". Until then, sweeps run on this machine.
# This file passes Ray's validation, but it has never been run on AWS.
cluster_name: ncray
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: EDIT-REGION  # edit: such as us-east-2
  cache_stopped_nodes: false  # terminate instances, where Ray would keep their disks
  security_group: {GroupName: ncray}

auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it schedules and tracks, and trains nothing
    node_config:
      InstanceType: r6i.xlarge
      ImageId: &image EDIT-IMAGE  # edit: the region's Deep Learning Base AMI for Ubuntu, such as ami-0123456789abcdef0
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}  # Ray fills these in
    node_config:
      InstanceType: g5.12xlarge  # four A10G GPUs
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      BlockDeviceMappings: *disk

# Python and every library as in this clone's .venv. ncray's own code goes along with each sweep.
file_mounts:
  ~/ncray-setup/pyvenv.cfg: .venv/pyvenv.cfg
  ~/ncray-setup/constraints.txt: constraints.txt

setup_commands:
  - echo EDIT-EFS > ~/ncray-setup/efs  # edit: the file system's DNS name, such as fs-0123.efs.us-east-2.amazonaws.com
  # A new instance is busy with its own updates for some minutes.
  - >-
    for try in $(seq 30); do sudo apt-get update -qq && sudo apt-get install -y -qq nfs-common python3-venv && exit;
    sleep 10; done; exit 1
  - >-
    grep -q /mnt/ncray /etc/fstab || echo "$(cat ~/ncray-setup/efs):/ /mnt/ncray nfs4
    nfsvers=4.1,hard,timeo=600,noresvport,lookupcache=positive,actimeo=3,_netdev 0 0" | sudo tee -a /etc/fstab
  - mountpoint -q /mnt/ncray || (sudo mkdir -p /mnt/ncray && sudo mount /mnt/ncray && sudo chown ubuntu /mnt/ncray)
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
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
