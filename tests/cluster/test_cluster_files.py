import json
import re
import shlex
import tomllib
from importlib import metadata, resources
from pathlib import Path

import jsonschema
import pytest
import typer
from ruamel.yaml import YAML

from hca_rllib import __version__
from hca_rllib.cli.main import app
from hca_rllib.experiment_files.experiment import load_experiment
from hca_rllib.rllib.placement import GPU_ONLY_LABEL, placed

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"


def load(name):
    return list(YAML(typ="safe").load_all(CLUSTER / name))[-1]


@pytest.mark.parametrize("name", ["Dockerfile", "rayjob.yaml", "aws.yaml", "slurm.sh"])
def test_no_file_opens_a_port_to_the_world_or_holds_a_token(name):
    exposed = r"0\.0\.0\.0|::/0|LoadBalancer|NodePort|hostPort|[iI]ngress|EXPOSE"
    token = r"[0-9a-f]{32}|TOKEN[=:] *[\w'\"]"
    assert not re.search(f"{exposed}|{token}", (CLUSTER / name).read_text())


def test_the_launcher_file_fits_rays_schema_and_brings_its_own_firewall():
    config = load("aws.yaml")
    schema = resources.files("ray") / "autoscaler/ray-schema.json"
    jsonschema.validate(config, json.loads(schema.read_bytes()))
    assert config["auth_mode"] == "token"
    assert config["docker"]["image"].endswith(f":{__version__}")
    assert all(
        kind["node_config"]["SecurityGroupIds"] for kind in config["available_node_types"].values()
    )
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_rayjob_is_private_scales_from_zero_and_ends():
    job = load("rayjob.yaml")["spec"]
    cluster = job["rayClusterSpec"]
    assert job["shutdownAfterJobFinishes"] and job["activeDeadlineSeconds"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert cluster["rayVersion"].split(".")[:2] == metadata.version("ray").split(".")[:2]
    assert cluster["enableInTreeAutoscaling"]
    assert [group["minReplicas"] for group in cluster["workerGroupSpecs"]] == [0, 0]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["containers"][0]["image"].endswith(f":{__version__}")


def test_every_pod_runs_as_the_account_that_the_file_creates():
    account, job = YAML(typ="safe").load_all(CLUSTER / "rayjob.yaml")
    cluster = job["spec"]["rayClusterSpec"]
    groups = (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    assert account["kind"] == "ServiceAccount"
    names = {group["template"]["spec"]["serviceAccountName"] for group in groups}
    assert names == {account["metadata"]["name"]}


def test_aws_workers_name_their_image_and_are_shown_their_gpus():
    config = load("aws.yaml")
    for kind in config["available_node_types"].values():
        assert kind["node_config"]["ImageId"].startswith("ami-")
    variables = "NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    assert variables in (CLUSTER / "Dockerfile").read_text()


@pytest.mark.parametrize(
    ("bundle", "adjust", "started"),
    [
        ({"CPU": 1}, lambda request: request, {"cpu": 10, "gpu": 1}),  # Ray left to itself
        ({"CPU": 1}, placed, {"cpu": 10}),
        ({"CPU": 1, "GPU": 1}, placed, {"gpu": 2}),
    ],
)
def test_rays_autoscaler_starts_gpu_nodes_only_for_gpu_trials(bundle, adjust, started):
    from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil
    from ray.core.generated.autoscaler_pb2 import GangResourceRequest
    from ray.core.generated.common_pb2 import LabelSelectorOperator
    from ray.tune import PlacementGroupFactory

    groups = load("rayjob.yaml")["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    assert groups[1]["labels"] == load("aws.yaml")["available_node_types"]["gpu"]["labels"]
    kinds = {}
    for group in groups:
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        resources = {"CPU": int(limits["cpu"]), "GPU": int(limits.get("nvidia.com/gpu", 0))}
        name, labels = group["groupName"], group.get("labels", {})
        kinds[name] = NodeTypeConfig(
            name, 0, group["maxReplicas"], resources=resources, labels=labels
        )
    selectors = adjust(PlacementGroupFactory([bundle]))._kwargs.get("bundle_label_selector", [])
    assert selectors in ([], [{GPU_ONLY_LABEL: "!true"}])
    excluded = [[(GPU_ONLY_LABEL, LabelSelectorOperator.LABEL_OPERATOR_NOT_IN, ["true"])]]
    demand = ResourceRequestUtil.make(bundle, label_selectors=excluded if selectors else None)
    trials = [GangResourceRequest(requests=[demand]) for _ in range(81)]
    request = SchedulingRequest(
        node_type_configs=kinds, gang_resource_requests=trials, disable_launch_config_check=True
    )
    launches = ResourceDemandScheduler().schedule(request).to_launch
    assert {launch.instance_type: launch.count for launch in launches} == started


def test_the_rayjobs_command_is_one_that_hca_accepts():
    program, name, *words = shlex.split(load("rayjob.yaml")["spec"]["entrypoint"])
    given = typer.main.get_command(app).commands[name].make_context(program, words).params
    assert load_experiment(given["target"], seeds=given["seeds"]).is_sweep


def test_the_image_runs_unprivileged_and_gets_all_that_the_wheel_needs():
    dockerfile = (CLUSTER / "Dockerfile").read_text()
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["1000:1000"]
    assert re.search(r"torch==\S+", dockerfile)[0] in (ROOT / "constraints.txt").read_text().split()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]}
    assert needed <= set(re.findall("!(.*)", (CLUSTER / "Dockerfile.dockerignore").read_text()))
