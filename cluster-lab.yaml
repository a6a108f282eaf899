# A lab's own machines: ray up cluster-lab.yaml, then python sweeps/main.py --cluster cluster-lab.yaml.
# Each needs SSH, rsync, ncray installed in ~/ncray-env, and one shared folder. See docs/how-to/cluster.md.
# `ray up` and `ray down` end every Ray process of this user on these machines.
cluster_name: ncray-lab
auth_mode: token

provider:
  type: local
  head_ip: EDIT-HEAD  # edit
  worker_ips: []  # the other machines' addresses

# Ray copies this key to the head, which starts the workers with it. Make one for the purpose.
auth: {ssh_user: EDIT-USER, ssh_private_key: ~/.ssh/ncray}  # edit

setup_commands:
  - echo 'export NCRAY_SHARED=EDIT-SHARED' > ~/.ncray-node  # edit: a folder that all the machines mount
  # Ray's newer autoscaler counts the head as a worker here, and never brings back a machine that it has lost.
  - >-
    echo 'export PATH=~/ncray-env/bin:$PATH NCRAY_DATA=$NCRAY_SHARED/data RAY_enable_autoscaler_v2=0
    RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true' >> ~/.ncray-node
  - . ~/.ncray-node && mkdir -p "$NCRAY_DATA"
  # `ray down` runs `ray stop` in a login shell.
  - grep -qs ncray-env ~/.bashrc || echo 'export PATH=$PATH:~/ncray-env/bin' >> ~/.bashrc

head_start_ray_commands:
  - . ~/.ncray-node; ray stop
  # MLflow outlives `ray stop`, and the lock keeps a second one from starting. SQLite wants a local disk.
  - >-
    . ~/.ncray-node; store=/var/tmp/ncray-$USER; mkdir -p -m 700 $store;
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_MODEL_CATALOG_URI= setsid nohup flock -n $store/lock
    mlflow server --host 127.0.0.1 --port 5000 --workers 1 --backend-store-uri sqlite:///$store/mlflow.db
    --artifacts-destination $store/artifacts >> $store/mlflow.log 2>&1 < /dev/null & sleep 1
  - >-
    . ~/.ncray-node; MLFLOW_TRACKING_URI=http://127.0.0.1:5000 ray start --head --port=6379
    --disable-usage-stats --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - . ~/.ncray-node; ray stop
  - . ~/.ncray-node; ray start --address=$RAY_HEAD_IP:6379
