"""Draws account states, and labels each with the action of the teacher, Oracul, which reads the bars to come."""

from typing import NamedTuple

from kernels.arrays import DeviceArray
from kernels.fills import Position, Target, flat
from kernels.habi.environment import (
    CLOSE,
    HIGH,
    LOW,
    MOVE,
    OPEN,
    SPREAD,
    Action,
    Environment,
    advance,
    min_distance,
    observe_account,
    outcome,
)
from kernels.jit import device_function
from kernels.random import below, branch, uniform

FORESIGHT, OLDEST = 12, 24
SIDES = 3  # states drawn for each bar: short, flat and long


class States(NamedTuple):
    """Holds states of the account, each at the close of a bar."""

    bars: DeviceArray
    held: DeviceArray  # (states, the fields of Position)
    accounts: DeviceArray  # (states, ACCOUNT), as the networks see them
    balances: DeviceArray


@device_function
def position_in(states: States, index: int) -> Position:
    held = states.held[index]
    return Position(held[0], int(held[1]), held[2], held[3], held[4], held[5], held[6], held[7])


@device_function
def write_state(
    states: States, index: int, held: Position, balance: float, booked: float, change: float, env: Environment
) -> None:
    kept = states.held[index]
    kept[0], kept[1], kept[2], kept[3], kept[4], kept[5], kept[6], kept[7] = held
    states.balances[index] = balance
    observe_account(states.accounts[index], held, balance, booked, change, env, states.bars[index])


@device_function
def oracul(held: Position, env: Environment, t: int) -> Action:
    """Take the side of the move that comes first and dominates, if its simulated result beats being flat."""
    bars, lead, weight, last = env.bars, 0.0, 1.0, env.bars[t + 1, OPEN]
    top = bottom = start = bars[t + 1, OPEN]
    for later in range(t + 1, t + 1 + FORESIGHT):
        lead, weight, last = lead + weight * (bars[later, CLOSE] - last), weight * env.discount, bars[later, CLOSE]
        top, bottom = max(top, bars[later, HIGH]), min(bottom, bars[later, LOW])
    best, worst = (top - start, start - bottom) if lead > 0 else (start - bottom, top - start)
    spread, base, reach = bars[t, SPREAD], min_distance(env, t), env.reach * bars[t, MOVE]
    take, stop = min(max(best - spread, 2.5 * base) / reach, 1.0), min((worst + spread + base) / reach, 1.0)
    out = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    action = (1.0, take, stop, 0.0, 0.0, 0.0) if lead > 0 else (0.0, 0.0, 0.0, 1.0, take, stop)
    return action if lead != 0 and outcome(held, action, env, t) > outcome(held, out, env, t) else out


@device_function
def draw_and_label(
    _: int, __: int, index: int, states: States, labels: DeviceArray, env: Environment, seed: int
) -> None:
    """Draw an account, by trading a position of random age up to this bar, and ask the teacher."""
    key, t = branch(seed, index), states.bars[index]
    size = env.lot * (1 + below(key, 0, env.sizes))
    held = flat()
    lots = size * (index % SIDES - 1)
    start = t - int(OLDEST * uniform(key, 1) ** 3)
    booked = before = after = 0.0
    for bar in range(start - 2, t + 1):
        before = after
        order = Target(False, lots if bar >= start else size * (below(key, 2, SIDES) - 1), 0.0, 0.0)
        held, booked, after = advance(held, order, env, bar)
    write_state(states, index, held, env.capital * (2 * uniform(key, 3) - 1), booked, booked + after - before, env)
    label = labels[index]
    label[0], label[1], label[2], label[3], label[4], label[5] = oracul(held, env, t)
