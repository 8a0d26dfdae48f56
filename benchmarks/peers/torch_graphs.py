"""Replays PyTorch's work as a CUDA graph."""

from collections.abc import Callable

import torch


def as_graph(work: Callable[[], object]) -> Callable[[], object]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return lambda keep=work: graph.replay()  # the graph uses the tensors that `work` holds
