"""Trains one Habi on all symbols together, to forecast what the trend and carry rules leave unexplained."""

from collections.abc import Sequence

import numpy as np

from kernels.arrays import Float32s, Floats
from kernels.device import Device
from kernels.fills import Rates
from kernels.habi.decide import LONG, SHORT
from kernels.habi.environment import ALLOWED, CLOSE, CONVERSION, MOVE, OPEN, Environment
from strategies.datasets.labels import Forward
from strategies.habi.rollout import leanings, scaled, states_at
from strategies.habi.settings import HabiSettings
from strategies.habi.study import Lessons, Study, fixed_tensors, to_device
from strategies.learning.decorrelation import decorrelated
from strategies.learning.sample import earned, pool
from strategies.policy import MIN_ROWS, Block, Failure, Fit, Tensors
from strategies.trend.rules import edge, usual_blend

_LARGEST_MOVE, _PRICE = 10.0, 100.0  # in deviations


def fit_pooled(settings: HabiSettings, blocks: Sequence[Block], seed: int, device: Device) -> Fit | Failure:
    """Learn which side pays before costs. What is held, and what a change would cost, is the sizer's matter."""
    sample = pool(blocks, Forward(horizon=settings.forecast_bars))
    if (count := len(sample.rows)) < MIN_ROWS // 2:
        return Failure(f"only {count} bars in trading hours have a known outcome; raise training.window")
    root, prior = np.sqrt(sample.horizon), edge(blocks[0].market.terms.timeframe)
    left = sample.labels.clip(-_LARGEST_MOVE, _LARGEST_MOVE) - prior * root * usual_blend(
        sample.rows, settings.inputs.names
    )
    weighed, weights = decorrelated(blocks, sample, left.astype(np.float32)[:, None])
    moves, fixed = weighed[:, 0] / weights, fixed_tensors(settings, sample.rows, seed)

    data = to_device(device, _bets(settings, moves), scaled(fixed, sample.rows), states_at(np.arange(count)))
    labels = device.to_device(np.where(moves[:, None] > 0, LONG, SHORT).astype(np.float32))
    settled = sample.rounds.searchsorted(sample.known, "right").clip(max=count)
    lessons = Lessons(data, labels, settled, count / sample.horizon)
    study = Study(_for_faint_edges(settings), fixed, lessons, device, seed)
    said = np.concatenate([leanings(study.tensors, sample.rows[part]) for part in study.walk(count)])
    if isinstance(diagnostics := study.diagnostics(), Failure):
        return diagnostics
    share = _earned_share(said, moves[-len(said) :].astype(float), sample.horizon) if settings.offline.cautious else 1.0
    blending = np.array([prior, share / root])
    return Fit({**study.tensors, "blend": blending}, 0, 0, diagnostics | {"network_share": share})


def pooled_forecasts(settings: HabiSettings, tensors: Tensors, rows: Float32s) -> Floats:
    of_rules, of_critic = tensors["blend"]
    forecasts: Floats = of_rules * usual_blend(rows, settings.inputs.names)
    return forecasts + of_critic * leanings(tensors, rows) if of_critic else forecasts


def _for_faint_edges(settings: HabiSettings) -> HabiSettings:
    """Spend a step on more rows and fewer candidates, and relax the lasso: what only a pool reveals is faint."""
    how = settings.offline
    offline = how.model_copy(update={"batch": 5 * how.batch, "sparsity": how.sparsity / 4})
    return settings.model_copy(update={"candidates": 2, "offline": offline})


def _bets(settings: HabiSettings, moves: Float32s) -> Environment:
    """Make a market without costs in which each row is one bet: the bar after it moves by that row's outcome.

    Its highs and lows stay at the open, so that no stop or take-profit cuts a move short.
    """
    bars = np.zeros((len(moves) + 1, MOVE + 1))
    bars[:, OPEN : CLOSE + 1], bars[:, [CONVERSION, ALLOWED, MOVE]] = _PRICE, 1
    bars[1:, CLOSE] += moves
    terms = {"slippage": 0.0, "rates": Rates(0.0, 0.0, 0.0), "point": 0.0, "timeframe": 1, "capital": 1.0}
    limits = {"leverage": np.inf, "lot": 1.0, "sizes": 1, "reach": float(settings.reach_atr), "min_stop": 1.0}
    return Environment(bars, **terms, **limits, penalty=0.0, discount=0.0, horizon=1)  # type: ignore[arg-type]


def _earned_share(said: Floats, moves: Floats, horizon: float) -> float:
    """Return how much of the critic's word to take: as much as came true, less what luck could explain."""
    gain, size = float((said * moves).sum()), float((said * said).sum())
    share = earned(gain, horizon * size * float(moves.var()))
    return share and share * min(gain / size, 1.0)
