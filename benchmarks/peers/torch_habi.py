"""Habi's offline step and its decision in PyTorch. The outcomes are given, so no simulator or batch is paid for."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn

from benchmarks.peers.torch_graphs import as_graph
from kernels.habi.environment import ACTION
from strategies.habi.rollout import layouts_of
from strategies.policy import Tensors


def _layers(sizes: tuple[int, ...]) -> nn.Sequential:
    return nn.Sequential(*[part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.LeakyReLU())][:-1])


class Habi(nn.Module):
    """With our weights, and like ours with a critic whose first layer sees the code once for all candidates."""

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        for name, layout in layouts_of(tensors)._asdict().items():
            self.add_module(name, network := _layers(layout.sizes))
            for linear, layer in zip(network[::2], layout.layers(tensors[name]), strict=True):
                linear.weight.data, linear.bias.data = torch.tensor(layer[:-1].T).contiguous(), torch.tensor(layer[-1])
        self.first, self.rest = self.critic[0], self.critic[1:]
        self.register_buffer("noise", torch.tensor(tensors["noise"]))

    def propose(self, code: torch.Tensor, noise: torch.Tensor | None = None) -> torch.Tensor:
        mean, log_variance = code[:, None].chunk(2, 2)
        noise = torch.randn(len(code), *self.noise.shape, device=code.device) if noise is None else noise
        return self.decoder(mean + (log_variance / 2).exp() * noise).sigmoid()

    def value(self, code: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        return self.rest(self.first(actions) + self.context(code)[:, None])[..., 0]

    def decide(self, observation: torch.Tensor) -> torch.Tensor:
        actions = self.propose(code := self.prior(observation), self.noise)
        return actions[0, self.value(code, actions).argmax()]

    def forward(self, seen: torch.Tensor, lessons: torch.Tensor, outcomes: torch.Tensor) -> torch.Tensor:
        p, q = self.prior(seen), self.posterior(torch.cat([seen, lessons], 1))
        (mp, lp), (mq, lq) = p.chunk(2, 1), q.chunk(2, 1)
        kl = (0.5 * (lp - lq + (lq.exp() + (mq - mp) ** 2) / lp.exp() - 1)).sum(1).mean()
        with torch.no_grad():
            actions = self.propose(p)
        critic_error = ((self.value(p.detach(), actions) - outcomes) ** 2).mean()
        return ((self.propose(q) - lessons[:, None]) ** 2).mean() + 1e-3 * kl + critic_error


def stepper(tensors: Tensors, batch: int, where: str, best: bool) -> Callable[[], object]:
    """An eager step, or at its `best`: compiled, and captured as a CUDA graph."""
    torch.backends.cuda.matmul.allow_tf32 = True
    model, widths = Habi(tensors).to(where), (layouts_of(tensors).prior.sizes[0], ACTION, len(tensors["noise"]))
    data = [torch.rand(batch, width, device=where) for width in widths]
    loss = torch.compile(model, dynamic=False) if best else model
    adam = torch.optim.Adam(model.parameters(), 3e-4, fused=True, capturable=where == "cuda")

    def step() -> None:
        adam.zero_grad()
        loss(*data).backward()
        adam.step()

    return as_graph(step) if best else step
