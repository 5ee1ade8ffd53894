"""Memory and table sizes, and whether they grow."""

import statistics
from collections.abc import Sequence

from networking_fastsg.sandbox import processes
from networking_fastsg.sandbox.soak import observed
from networking_fastsg.sandbox.soak.scene import Scene

Sample = dict[str, float]

FEWEST_SAMPLES = 12
_TABLES = ("markers", "sets", "entries", "hosts", "followers")


def sample(scene: Scene) -> Sample:
    server, sql = scene.cloud.server, scene.cloud.database.sql
    lasting = {"agent": scene.home.agent, "RPC": server.rpc, "periodic": server.periodic}
    sizes = {f"{name} MB": processes.resident_megabytes(s.pids()) for name, s in lasting.items()}
    for table in _TABLES:
        sizes[table] = sql(f"SELECT COUNT(*) AS n FROM fastsg_{table}")[0]["n"]
    sizes["flows"] = sum(len(observed.dump(compute.switch)) for compute in scene.cloud.computes)
    return sizes


def thirds(samples: Sequence[Sample]) -> dict[str, list[float]]:
    """Of each size, its median in each third of the run."""
    bounds = [len(samples) * third // 3 for third in range(4)]
    parts = [samples[bounds[third] : bounds[third + 1]] for third in range(3)]
    return {name: [statistics.median(s[name] for s in p) for p in parts] for name in samples[0]}


def growing(samples: Sequence[Sample]) -> list[str]:
    """The first third is warm-up. Row counts wander with the churn, so they get more room."""
    return [
        name
        for name, (_, middle, last) in thirds(samples).items()
        if last > (1.03 * middle if name.endswith(" MB") else 1.15 * middle + 5)
    ]
