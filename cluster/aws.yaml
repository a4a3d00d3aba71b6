# An autoscaling cluster on EC2, for Ray's launcher:  ray up cluster/aws.yaml
# Replace each REPLACE-ME first. See docs/clusters.md.
cluster_name: hca
auth_mode: token
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # Stopped nodes would go on paying for their disks.

auth:
  ssh_user: ubuntu

docker:
  image: REPLACE-ME/hca-rllib:0.2.0
  container_name: hca
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # No trial runs on the head.
    node_config: &node
      InstanceType: m6i.xlarge
      # Ubuntu with Docker, NVIDIA's runtime and driver 580 or later, which torch's CUDA 13 needs.
      # docs/clusters.md has the command that prints its id. Ray's own choice is too old.
      ImageId: ami-REPLACE-ME
      # Your own group, which lets in its members, and SSH from your address alone.
      # Without this line, Ray makes a group that opens SSH to everyone.
      SecurityGroupIds: [sg-REPLACE-ME]
      # Every node writes results to the bucket, and the head also starts the workers.
      IamInstanceProfile: {Name: REPLACE-ME}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256, VolumeType: gp3, Encrypted: true}
  cpu:
    min_workers: 0
    max_workers: 10
    resources: {}
    node_config:
      <<: *node
      InstanceType: c6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}  # A lost trial restarts from its checkpoint.
  gpu:
    min_workers: 0
    max_workers: 2
    labels: {hca-gpu-only: "true"}  # Starts only for trials that set num_gpus_per_learner.
    resources: {}
    node_config:
      <<: *node
      InstanceType: g5.4xlarge

setup_commands: []
head_setup_commands: []  # The image has boto3, with which the head starts the workers.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
