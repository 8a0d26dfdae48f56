"""Replays PyTorch's work as a CUDA graph."""

import gc
from collections.abc import Callable

import torch


def as_graph(work: Callable[[], object]) -> Callable[[], object]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    gc.collect()  # another library that frees its memory meanwhile would end the capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="relaxed"):
        work()
    return lambda keep=work: graph.replay()  # the graph uses the tensors that `work` holds
