"""Runs in PyTorch's Python, under the limit. Each line names a function, and gets its JSON."""

import json
import sys

import torch

BLOCK = 64 << 20
# Far more than the limit, yet an end for a run in which the limit does not hold.
MOST_BLOCKS = 96
held, graphs = [], []


def block(count=1):
    return torch.ones(count * BLOCK, dtype=torch.uint8, device="cuda")


def is_out_of_memory(error):
    return isinstance(error, torch.cuda.OutOfMemoryError) or "out of memory" in str(error)


def sizes():
    free, total = torch.cuda.mem_get_info()
    return {"free": free, "total": total, "card": torch.cuda.get_device_properties(0).total_memory}


def fill():
    try:
        while len(held) < MOST_BLOCKS:
            held.append(block())
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    torch.cuda.synchronize()
    return len(held) * BLOCK


def release():
    held.clear()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def compute():
    ones = torch.ones(256, 256, device="cuda")
    return (ones @ ones).max().item()


def replay_graph():
    """Returns the result of a graph that needs 1Gi for itself."""
    source, graph = torch.zeros(1, dtype=torch.uint8, device="cuda"), torch.cuda.CUDAGraph()
    block().add_(source)[:4].sum()  # loads the kernels, which is best not done in a capture
    release()
    with torch.cuda.graph(graph):
        result = block(16).add_(source)[:4].sum()
    source.fill_(2)
    graph.replay()
    graph.replay()
    graphs.append((graph, source, result))
    return result.item()


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(globals()[line.strip()]()), flush=True)
