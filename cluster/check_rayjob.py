"""Checks rayjob.yaml against the schema in the given copy of KubeRay's ray.io_rayjobs.yaml."""

import sys
from pathlib import Path

import jsonschema
from ruamel.yaml import YAML


def strict(schema):
    """Refuses unknown fields, as `kubectl apply` does. JSON Schema lets them pass by default."""
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        schema.setdefault("additionalProperties", False)
    for inner in (*schema.get("properties", {}).values(), schema.get("items")):
        if inner:
            strict(inner)
    return schema


def validate(job, definition):
    version = job["apiVersion"].removeprefix(f"{definition['spec']['group']}/")
    (served,) = [one for one in definition["spec"]["versions"] if one["name"] == version]
    jsonschema.validate(job, strict(served["schema"]["openAPIV3Schema"]))


if __name__ == "__main__":
    *_, job = YAML(typ="safe").load_all(Path(__file__).with_name("rayjob.yaml"))
    validate(job, YAML(typ="safe").load(Path(sys.argv[1])))
    print("rayjob.yaml fits the schema.")
