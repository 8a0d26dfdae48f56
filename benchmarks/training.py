"""The whole training of `classic` on many windows, from bars to models, beside the same search in JAX."""

from pathlib import Path

import numpy as np

from benchmarks.measure import agree, five_minute_bars, timed
from benchmarks.peers import jax_search
from bot.config.load import preset
from bot.config.strategy import StrategySettings
from bot.engine.training import train
from bot.files import read_bars
from kernels.device import Device
from strategies.market.market import Market
from strategies.mlp.search import scoring_data
from strategies.policy import Window
from strategies.portfolio.panel import Panel


def run(device: Device, file: Path | None) -> None:
    count = 1000 if device.name == "cuda" else 40
    bars = read_bars(file, "broker").bars if file else five_minute_bars(75_000)
    strategy = StrategySettings.model_validate({"symbol": "EURUSD", "timeframe": "5m", **preset("classic")})
    market, length = Market.observe(strategy, bars[: strategy.policy.lookback]), strategy.training.window
    ends = np.linspace(length - 1, len(bars) - 1, count).astype(int).tolist()
    spans = [(end + 1 - length, end + 1) for end in ends]
    seconds, models = timed(
        lambda: list(train(strategy, [market], Panel.single(strategy.symbol, bars), spans, device)), repeats=3
    )
    scores = [model.provenance.score for model in models]

    rows = jax_search.rows_of(scoring_data(strategy.policy, bars, [Window(*span, 0) for span in spans], market)[0])
    theirs, found = min(
        (timed(jax_search.searcher(rows, scan), repeats=1) for scan in (False, True)), key=lambda run: run[0]
    )
    error = agree(
        scores, jax_search.fitness_of(np.array([model.tensors["weights"] for model in models]), rows), 0.05, "JAX"
    )
    agree(np.mean(scores), found.mean(), 0.1, "JAX")
    print(
        f"  {count:,} windows: habibot {seconds:.3f} s, JAX {theirs:.3f} s: {theirs / seconds:.1f}× "
        f"(mean fitness {np.mean(scores):.0f} and {found.mean():.0f}; JAX scores our winners within {error:.0e})"
    )
