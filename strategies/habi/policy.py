"""Implements Habi as a policy: offline study of a window, online study of the latest bars, and deciding."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from kernels.arrays import Floats, Records
from kernels.device import Device
from kernels.habi import online
from kernels.habi.networks import Networks
from kernels.habi.teacher import States
from kernels.indicators import deviation
from kernels.nn.adam import Trainable
from kernels.records import TARGET
from strategies.habi.pooled import fit_pooled, pooled_forecasts
from strategies.habi.rollout import layouts_of, leanings, roll_out
from strategies.habi.settings import HabiSettings
from strategies.habi.study import study_of, to_device
from strategies.market.market import RISK_BARS
from strategies.policy import STOP_PERIOD, Block, Failure, Fit, Tensors, Window, batches
from strategies.pooling import Markets, WindowFitter, blocks_of
from strategies.portfolio.panel import Panel
from strategies.signals import sides_worth_taking
from strategies.validation import evaluate

_WORTH_TRADING = 1.5  # standard errors by which validation must have beaten being flat, after costs


class Habi(WindowFitter):
    def __init__(self, settings: HabiSettings) -> None:
        self._settings = settings

    def targets(self, tensors: Tensors, block: Block) -> Records:
        settings = self._settings
        if "blend" in tensors:  # learned from several symbols, and so without an account
            stop = settings.least_stop_atr or settings.reach_atr
            return sides_worth_taking(self.forecasts(tensors, block), settings.horizon_bars, stop, block)
        return roll_out(settings, tensors, block).targets if _trades(tensors) else np.zeros(len(block.rows), TARGET)

    def forecasts(self, tensors: Tensors, block: Block) -> Floats:
        if "blend" in tensors:
            return pooled_forecasts(self._settings, tensors, block.rows)
        if not _trades(tensors):
            return np.zeros(len(block.rows))
        weights = (tensors["discount"][0] ** np.arange(self._settings.horizon)).sum()
        usual = deviation(block.bars["close"][1 - len(block.rows) - RISK_BARS :], RISK_BARS - 1)
        moves: Floats = leanings(tensors, block.rows) * block.usual_move(STOP_PERIOD) / weights
        return moves / np.where(usual > 0, usual, np.inf)

    def reads_only_rows(self, tensors: Tensors) -> bool:
        return "blend" in tensors

    def fit_windows(
        self, panel: Panel, windows: Sequence[Window], markets: Markets, device: Device
    ) -> Iterator[Fit | Failure]:
        """Give each window a job of its own, which the device may run beside others."""
        parts = batches(panel, windows, 1)
        return device.run_all([partial(self._fit, own, markets, seed, device) for own, [(*_, seed)] in parts])

    def fine_tune(self, tensors: Tensors, block: Block, seed: int, device: Device) -> Fit | Failure:
        """Add the block to the model's record, as it has not learned from it yet, and then train online on it.

        Replaying the block from its account gives the virtual account's states, or those that a flat model missed.
        """
        how = self._settings.online
        env, rows, states, targets = roll_out(self._settings, tensors, block)
        with_outcome = States(*(part[:-1] for part in states))  # the last state has none yet
        layouts = layouts_of(tensors)._asdict()
        networks = Networks(*(Trainable(device, layout, tensors[name][None]) for name, layout in layouts.items()))
        params = online.OnlineParams(how.batch, len(tensors["noise"]), how.rate, seed)
        diagnostics = online.fine_tune(device, networks, to_device(device, env, rows, with_outcome), params)
        tuned = {name: device.to_host(each.weights)[0] for name, each in networks._asdict().items()}
        if "record" in tensors:
            tuned["record"] = tensors["record"] + _record(evaluate(targets, block).returns)
            diagnostics["validation_errors"] = _errors_above_flat(tuned["record"])
        return Fit(tuned, 0, 0, diagnostics)

    def _fit(self, window: Panel, markets: Markets, seed: int, device: Device) -> Fit | Failure:
        if isinstance(blocks := blocks_of(self._settings, window, markets), Failure):
            return blocks
        if len(markets) > 1:
            return fit_pooled(self._settings, blocks, seed, device)
        return self._fit_alone(blocks[0], seed, device)

    def _fit_alone(self, block: Block, seed: int, device: Device) -> Fit | Failure:
        if isinstance(study := study_of(self._settings, block, device, seed), Failure):
            return study
        lead, targets = len(block.bars) - len(block.rows), []
        for part in study.walk(len(block.rows)):
            unseen = block._replace(bars=block.bars[: lead + part.stop], rows=block.rows[part])
            targets.append(roll_out(self._settings, study.tensors, unseen).targets)
        if isinstance(diagnostics := study.diagnostics(), Failure):
            return diagnostics
        evaluation = evaluate(np.concatenate(targets), block)
        diagnostics["validation_errors"] = _errors_above_flat(record := _record(evaluation.returns))
        tensors = {**study.tensors, "record": record} if self._settings.offline.cautious else study.tensors
        return Fit(tensors, evaluation.profit, evaluation.return_lower_bound, diagnostics)


def _record(returns: Floats) -> Floats:
    """Return the sum and the sum of squares of returns on bars not learned from. Records add up."""
    return np.array([returns.sum(), (returns * returns).sum()])


def _errors_above_flat(record: Floats) -> float:
    total, squares = record
    return float(total / np.sqrt(squares)) if squares else 0.0


def _trades(tensors: Tensors) -> bool:
    """Say whether a model has earned the right to trade. One that keeps no record needs none."""
    return "record" not in tensors or _errors_above_flat(tensors["record"]) > _WORTH_TRADING
