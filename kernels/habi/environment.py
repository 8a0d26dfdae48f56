"""Simulates Habi's account: turns an action into a target, finds what it earns, and builds the observation.

An action is six shares: buy volume, take-profit and stop; then sell volume, take-profit and stop. Money is counted in
units: what the largest position gains or loses in one ATR.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from kernels.arrays import DeviceArray
from kernels.fills import BarTerms, Position, Rates, Target, trade_bar, unrealised_profit
from kernels.jit import device_function

ACTION, ACCOUNT = 6, 9
TIME, OPEN, HIGH, LOW, CLOSE, SPREAD, NIGHTS, CONVERSION, ALLOWED, FUNDING, MOVE = range(11)
_POSITION_GAIN = 4  # what is held decides what a change costs, so the group lasso must not silence it
_MOST_OUTCOME = 50.0  # units; the critic learns by squared errors, in which one crash would drown all other bars

Action: TypeAlias = tuple[float, float, float, float, float, float]


class Environment(NamedTuple):
    bars: DeviceArray  # (bars, [TIME, ..., MOVE])
    slippage: float
    rates: Rates
    point: float
    timeframe: int
    capital: float
    leverage: float
    lot: float  # one step of size
    sizes: int  # steps in the largest position
    reach: float  # the distance for which an action says 1, in ATRs
    min_stop: float  # in ATRs
    penalty: float
    discount: float
    horizon: int


@device_function
def terms_at(env: Environment, t: int) -> BarTerms:
    bar = env.bars[np.uint64(t)]
    prices, terms = (bar[OPEN], bar[HIGH], bar[LOW], bar[CLOSE]), (bar[SPREAD], bar[NIGHTS], bar[CONVERSION])
    return BarTerms(int(bar[TIME]), *prices, *terms, bar[ALLOWED] != 0, bar[FUNDING], env.slippage, env.rates)


@device_function
def unit_at(env: Environment, t: int) -> float:
    return env.lot * env.sizes * env.bars[t, CONVERSION] * env.bars[t, MOVE]


@device_function
def min_distance(env: Environment, t: int) -> float:
    return env.point + env.bars[t, SPREAD]


@device_function
def action_at(values: DeviceArray) -> Action:
    return float(values[0]), float(values[1]), float(values[2]), float(values[3]), float(values[4]), float(values[5])


@device_function
def target_for(action: Action, env: Environment, t: int) -> Target:
    """Return the target for an action at bar t's close. It has `keep` set only if the action is inadmissible or NaN."""
    buy, buy_take, buy_stop, sell, sell_take, sell_stop = action
    if not abs(buy - sell) <= 1:
        return Target(True, 0.0, 0.0, 0.0)
    # A sigmoid never reaches 1, so the cap lies one step above the largest position.
    lots = env.lot * min(int(abs(buy - sell) * (env.sizes + 1)), env.sizes)
    if lots == 0:
        return Target(False, 0.0, 0.0, 0.0)
    take, stop = (buy_take, buy_stop) if buy > sell else (sell_take, sell_stop)
    move, base = env.bars[t, MOVE], min_distance(env, t)
    take, stop = take * env.reach * move, max(stop * env.reach, env.min_stop) * move
    value = lots * env.bars[t, CONVERSION] * env.bars[t, CLOSE]
    if take > 2 * base and stop > base and value <= env.capital * env.leverage:
        return Target(False, lots if buy > sell else -lots, stop, take)
    return Target(True, 0.0, 0.0, 0.0)


@device_function
def advance(held: Position, order: Target, env: Environment, t: int) -> tuple[Position, float, float]:
    """Trade bar t. Return the position after it, the profit realised in it, and the unrealised profit."""
    quote = terms_at(env, t)
    held, first, second = trade_bar(held, order, quote)
    return held, first.profit + second.profit, unrealised_profit(held, quote)


@device_function
def outcome(held: Position, action: Action, env: Environment, t: int) -> float:
    """Return the discounted changes of equity after this action at bar t's close; NaN if the bars end too soon."""
    if t + env.horizon >= len(env.bars):
        return math.nan
    order = target_for(action, env, t)
    before = unrealised_profit(held, terms_at(env, t))
    total, weight, penalty = 0.0, 1.0, env.penalty if order.keep else 0.0
    for later in range(t + 1, t + 1 + env.horizon):
        held, booked, after = advance(held, order, env, later)
        total += weight * (booked + after - before)
        if held.lots == 0:
            break
        order, before, weight = Target(True, 0.0, 0.0, 0.0), after, weight * env.discount
    return min(max(total / unit_at(env, t), -_MOST_OUTCOME), _MOST_OUTCOME) - penalty


@device_function
def _bounded(value: float) -> float:
    return min(max(value, -1.0), 1.0)


@device_function
def observe_account(
    out: DeviceArray, held: Position, balance: float, booked: float, change: float, env: Environment, t: int
) -> None:
    """Write the account's nine inputs. `balance` is all realised profit; `booked` and equity's `change` are bar t's."""
    unit, floating = 4 * unit_at(env, t), unrealised_profit(held, terms_at(env, t))
    share, gain = held.lots / (env.lot * env.sizes), _bounded(floating / unit)
    out[0], out[1] = _bounded(balance / env.capital), _bounded((balance + floating) / env.capital)
    out[2], out[3] = _bounded(booked / unit), _bounded(change / unit)
    out[4], out[5] = _POSITION_GAIN * max(share, 0.0), _POSITION_GAIN * max(-share, 0.0)
    out[6], out[7] = gain if share > 0 else 0.0, gain if share < 0 else 0.0
    age = (env.bars[t, TIME] - held.time) / env.timeframe + 1
    out[8] = age / (age + 8) if share != 0 else 0.0
