"""Runs a Habi model over a block of bars."""

from typing import NamedTuple

import numpy as np

from kernels.arrays import Float32s, Floats, Integers, Records
from kernels.fills import Position
from kernels.habi.decide import InferenceWeights, long_over_short, rollout
from kernels.habi.environment import ACCOUNT, Environment
from kernels.habi.networks import Networks, network_layouts
from kernels.habi.teacher import States
from kernels.nn.encoding import encode
from kernels.records import TARGET
from kernels.weights import MlpLayout
from strategies.habi.settings import HabiSettings
from strategies.policy import STOP_PERIOD, Block, Tensors

_DECIDING = "prior", "decoder", "context", "critic"


class Rollout(NamedTuple):
    env: Environment
    rows: Float32s
    states: States  # the account at each decision
    targets: Records


def environment_of(settings: HabiSettings, block: Block, discount: float) -> Environment:
    market, bars, terms = block.market, block.bars[-len(block.rows) :], block.market.terms
    bar_costs = market.bar_costs(bars, int(block.bars["time"][-len(bars) - 1]))
    prices = [bars[name] for name in ("time", "open", "high", "low", "close")]
    lot = max(terms.contract.round_down(market.lots / settings.sizes), terms.contract.lot_step)
    return Environment(
        bars=np.column_stack([*prices, *bar_costs[:5], block.usual_move(STOP_PERIOD)]),
        slippage=bar_costs.slippage,
        rates=bar_costs.rates,
        point=float(market.point or 0),
        timeframe=terms.timeframe,
        capital=float(terms.capital),
        leverage=float(settings.leverage),
        lot=lot,
        sizes=min(settings.sizes, round(market.lots / terms.contract.lot_step)),
        reach=float(settings.reach_atr),
        min_stop=float(settings.least_stop_atr),
        penalty=float(settings.penalty),
        discount=float(discount),
        horizon=settings.horizon,
    )


def states_at(bars: Integers) -> States:
    count = len(bars)
    accounts = np.zeros((count, ACCOUNT), np.float32)
    return States(bars.astype(np.uint32), np.zeros((count, len(Position._fields))), accounts, np.zeros(count))


def scaled(tensors: Tensors, rows: Float32s) -> Float32s:
    with_steps = bool(tensors["sizes"][0] > rows.shape[1])
    return encode(np.ascontiguousarray(rows), tensors["centre"], tensors["divisor"], with_steps)


def layouts_of(tensors: Tensors) -> Networks[MlpLayout]:
    return network_layouts(*tensors["sizes"].tolist())


def inference_weights(tensors: Tensors) -> InferenceWeights:
    networks = layouts_of(tensors)
    tables = tuple(getattr(networks, name).table for name in _DECIDING)
    return InferenceWeights(tables, tuple(tensors[name] for name in _DECIDING), tensors["noise"])  # type: ignore[arg-type]


def leanings(tensors: Tensors, rows: Float32s) -> Floats:
    """Return the move that the critic expects after each row. Costs fall on both sides, and so cancel."""
    return long_over_short(inference_weights(tensors), scaled(tensors, rows)) / 2


def roll_out(settings: HabiSettings, tensors: Tensors, block: Block) -> Rollout:
    count, account = len(block.rows), block.account
    env = environment_of(settings, block, tensors["discount"][0])
    result = Rollout(env, scaled(tensors, block.rows), states_at(np.arange(count)), np.zeros(count, TARGET))
    start = account.position.record(), account.target.record(), float(account.realised), float(account.profit)
    rollout(inference_weights(tensors), env, result.rows, start, result.targets, result.states)
    return result
