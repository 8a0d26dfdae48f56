"""Habi's offline step, and its decision on one core, beside PyTorch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import agree, five_minute_bars, timed
from benchmarks.peers import torch_habi
from bot.config.load import preset
from bot.config.strategy import StrategySettings
from kernels.device import Device
from kernels.habi.decide import choose, scratch_for
from strategies.habi.rollout import inference_weights, layouts_of
from strategies.habi.study import study_of
from strategies.market.market import Market
from strategies.policy import Block, Tensors
from strategies.portfolio.account_state import AccountState

PUBLISHED = preset("habi-large")["policy"]
SIZES = {
    "default": {"kind": "habi"},
    "published inputs, width 32, L 8, N 8": PUBLISHED | {"width": 32, "latent": 8, "candidates": 8},
    "published inputs, width 64, L 16, N 8": PUBLISHED | {"width": 64, "latent": 16, "candidates": 8},
    "published": PUBLISHED,
}


def each_call(work: Callable[[], object], calls: int, wait: Callable[[], object] = lambda: None) -> float:
    def many() -> None:
        for _ in range(calls):
            work()
        wait()

    return timed(many, repeats=5)[0] / calls


def decisions(tensors: Tensors) -> str:
    model, peer = inference_weights(tensors), torch_habi.Habi(tensors)
    shape, scratch = (1, layouts_of(tensors).prior.sizes[0]), scratch_for(model)
    seen = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    with torch.inference_mode():
        row, theirs = seen[0], torch.tensor(seen)
        agree(choose(model, row, scratch), peer.decide(theirs).numpy(), 1e-3, "PyTorch")
        ours, eager = each_call(lambda: choose(model, row, scratch), 200), each_call(lambda: peer.decide(theirs), 200)
    return f"decision: habibot {ours * 1e6:.1f} µs, PyTorch {eager * 1e6:.0f} µs: {eager / ours:.1f}×"


def run(device: Device, _: Path | None) -> None:
    bars, on_gpu = five_minute_bars(10_000), device.name == "cuda"
    for name, policy in SIZES.items():
        strategy = StrategySettings.model_validate({"symbol": "EURUSD", "timeframe": "5m", "policy": policy})
        block = Block(bars, strategy.policy.rows(bars), Market.observe(strategy, bars[:300]), AccountState())
        study = study_of(strategy.policy, block, device, seed=0)
        trainer, tensors = study.trainer, study.tensors
        calls = 50 if on_gpu else 3
        ours = each_call(device.capture(trainer.step), calls, lambda beta=trainer.beta: device.to_host(beta))
        if device.to_host(trainer.adam.state.counts)[0, 1]:
            raise SystemExit("steps were refused, so their time means nothing")
        line = f"  {name}\n    step: habibot {ours * 1e3:.3f} ms"
        for label, best in (("eager", False), ("compiled graph", True))[: 1 + on_gpu]:
            step = torch_habi.stepper(tensors, strategy.policy.offline.batch, device.name, best)
            theirs = each_call(step, calls, torch.cuda.synchronize if on_gpu else lambda: None)
            line += f", PyTorch {label} {theirs * 1e3:.3f} ms: {theirs / ours:.2f}×"
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        print(f"{line}\n    {decisions(tensors)}", flush=True)
        torch.set_num_threads(threads)
