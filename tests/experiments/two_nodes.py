"""A Ray cluster on loopback: a head without CPUs, and two worker nodes with two CPUs each.

The first worker has a GPU, which exists only in Ray's accounts. A line on standard input replaces
the worker that a trial is not on, and is answered with the actors that each worker had.
"""

import json
import os
import socket
import sys
import tempfile

from ray.cluster_utils import Cluster
from ray.util.state import list_actors


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp:
    os.environ["RAY_TMPDIR"] = temp  # the head's address is noted there, where no other Ray looks
    os.mkdir(f"{temp}/ray")
    cluster = Cluster()

    def add_node(**options):
        folder = tempfile.mkdtemp(dir=temp, prefix="")
        return cluster.add_node(temp_dir=folder, dashboard_agent_listen_port=free_port(), **options)

    try:
        port = free_port()
        url, prompt = f"http://127.0.0.1:{port}", {"health_check_period_ms": 500}
        add_node(num_cpus=0, include_dashboard=True, dashboard_port=port, _system_config=prompt)
        workers = [add_node(num_cpus=2, num_gpus=1), add_node(num_cpus=2)]
        print(json.dumps([cluster.address, url]), flush=True)
        for _ in sys.stdin:
            alive = list_actors(url, filters=[("state", "=", "ALIVE")])
            actors = {
                node: [actor.class_name for actor in alive if actor.node_id == node.node_id]
                for node in workers
            }
            workers.sort(key=lambda node: "HCA" not in actors[node])
            had = [actors[node] for node in workers]
            cluster.remove_node(workers.pop(), allow_graceful=False)
            workers.append(add_node(num_cpus=2))
            print(json.dumps(had), flush=True)
    finally:
        cluster.shutdown()
