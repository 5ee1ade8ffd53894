"""Memory and table sizes, and whether they grow."""

import statistics
from collections.abc import Sequence

from networking_fastsg.sandbox.machine import processes
from tools.soak import observed
from tools.soak.huge import HugeSets
from tools.soak.scene import Scene

Sample = dict[str, float]

FEWEST_SAMPLES = 12
# A set that nobody follows must be gone after this many seconds, which is twice the soak's
# `retention`.
_COLLECTED_WITHIN = 120


def sample(scene: Scene, huge: HugeSets, block_lists: list[str]) -> Sample:
    """Measures the sizes, less what the huge sets take by right.

    Beside those a leak would look small. A huge set that stays too long counts in full.
    """
    server, sql = scene.cloud.server, scene.cloud.database.sql
    lasting = {"agent": scene.home.agent, "RPC": server.rpc, "periodic": server.periodic}
    sizes = {f"{name} MB": processes.resident_megabytes(s.pids()) for name, s in lasting.items()}
    for table in ("markers", "hosts", "followers", "failures"):
        sizes[table] = sql(f"SELECT COUNT(*) AS n FROM fastsg_{table}")[0]["n"]
    by_right = huge.published_by_right(_COLLECTED_WITHIN * scene.pace) + block_lists
    for table, column in (("sets", "name"), ("entries", "set_name")):
        query = f"SELECT COUNT(*) AS n FROM fastsg_{table} WHERE {column} NOT IN %s"
        sizes[table] = sql(query, by_right)[0]["n"]
    # Each host has one huge set at the end of a round, with a flow for each address.
    sizes["flows"] = sum(len(observed.dump(c.switch)) - huge.size for c in scene.cloud.computes)
    # The first also has a block list of that size.
    sizes["flows"] -= huge.size
    return sizes


def thirds(samples: Sequence[Sample]) -> dict[str, list[float]]:
    """Returns the median of each size in each third of the run."""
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
