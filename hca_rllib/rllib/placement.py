"""Keeps trials that use no GPU off the nodes that are paid for as GPU nodes."""

from typing import Any

# The GPU workers in cluster/ carry this label. A node without it takes any trial.
GPU_ONLY_LABEL = "hca-gpu-only"


def placed(request: Any) -> Any:
    """A trial's `PlacementGroupFactory`, with a selector where it asks for no GPU.

    Ray's autoscaler only prefers CPU nodes. Once those are at their limit, it starts GPU nodes.
    """
    if request.required_resources.get("GPU"):
        return request
    bundles = [{}, *request.bundles] if request.head_bundle_is_empty else request.bundles
    selectors = [{GPU_ONLY_LABEL: "!true"} for _ in request.bundles]
    return type(request)(bundles, request.strategy, bundle_label_selector=selectors)
