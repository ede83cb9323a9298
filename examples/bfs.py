"""Breadth-first search on a random graph, with one launch for each level of the search.

Usage: python examples/bfs.py [DEVICE]
"""

import collections
import sys

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl

Words = vl.Array[vl.u32]
UNREACHED = 2**32 - 1


@vy.kernel
def expand(
    level: vl.u32,
    offsets: Words,
    targets: Words,
    distance: Words,
    frontier: Words,
    following: Words,
    found: Words,
):
    """Gives each newly reached neighbour the distance `level`, and appends it to `following`."""
    node = frontier[vl.global_id()]
    for edge in range(offsets[node], offsets[node + 1]):
        neighbour = targets[edge]
        if vl.atomic_min(distance, neighbour, level) == UNREACHED:
            following[vl.atomic_add(found, 0, 1)] = neighbour


def distances(offsets, targets, source, device):
    distance = np.full(len(offsets) - 1, UNREACHED, np.uint32)
    distance[source] = 0
    queue = np.full_like(distance, source)
    offsets, targets, distance, frontier, following = (
        vy.Array(host, device) for host in (offsets, targets, distance, queue, queue)
    )
    level, size = 0, 1
    while size:
        level += 1
        found = np.zeros(1, np.uint32)  # Only this counter is copied at each level.
        expand(level, offsets, targets, distance, frontier, following, found, threads=size)
        frontier, following, size = following, frontier, found[0]
    return distance.numpy()


def distances_in_python(offsets, targets, source):
    distance = [UNREACHED] * (len(offsets) - 1)
    distance[source] = 0
    queue = collections.deque([source])
    while queue:
        node = queue.popleft()
        for neighbour in targets[offsets[node] : offsets[node + 1]]:
            if distance[neighbour] == UNREACHED:
                distance[neighbour] = distance[node] + 1
                queue.append(neighbour)
    return distance


def main(device="auto"):
    nodes, random = 20_000, np.random.default_rng(0)
    offsets = np.cumsum([0, *random.integers(1, 4, nodes)], dtype=np.uint32)
    targets = random.integers(0, nodes, offsets[-1], np.uint32)
    distance = distances(offsets, targets, 0, device)

    np.testing.assert_array_equal(distance, distances_in_python(offsets, targets, 0))
    reached = distance[distance != UNREACHED]
    print(f"{len(reached):,} of {nodes:,} nodes are within {reached.max()} steps of node 0")


if __name__ == "__main__":
    main(*sys.argv[1:])
