"""Slow, obvious twins of the fast kernels, in float64."""

from itertools import pairwise

import numpy as np


def outputs(sizes, weights, inputs):
    values, rest = inputs.astype(float), list(map(float, weights))
    for before, after in pairwise(sizes):
        layer, rest = np.reshape(rest[: after * (before + 1)], (after, -1)), rest[after * (before + 1) :]
        values = 2 / (1 + np.exp(-np.clip(layer[:, 0] + values @ layer[:, 1:].T, -700, 700))) - 1
    return values[:, 0]


def totals(data, window, outputs, threshold=0.5):
    """Won, lost, buys and sells of one candidate."""
    (first, stop, closing), (sell, buy, nights, conversion) = data.windows[window], data.quotes
    side, entry, trades, (commission, long, short, *_) = 0, None, [], data.rates or (0, 0, 0)
    for row in [*range(first, stop), None]:
        if row is None or data.closed[row]:
            wanted = 0
        else:
            wanted = 1 if outputs[row] > threshold else -1 if outputs[row] < -threshold else side
        quote = closing if row is None else row
        if wanted != side:
            if side:
                opened, closed = (buy[entry], sell[quote]) if side > 0 else (sell[entry], buy[quote])
                swap = (long if side > 0 else short) * (nights[quote] - nights[entry])
                profit = side * (closed - opened) - commission * (opened + closed) - swap * opened
                trades.append((side, profit * conversion[quote]))
            side, entry = wanted, quote
    sides, profits = np.array(trades).reshape(-1, 2).T
    return [profits[profits > 0].sum(), -profits[profits < 0].sum(), (sides > 0).sum(), (sides < 0).sum()]


def rsi(prices, period):
    """From the first bar on, as MetaTrader runs it."""
    changes = np.diff(prices)
    gain, loss, values = np.maximum(changes[:period], 0).mean(), np.maximum(-changes[:period], 0).mean(), []
    for change in changes[period:]:
        gain, loss = (gain * (period - 1) + max(change, 0)) / period, (loss * (period - 1) + max(-change, 0)) / period
        values.append(100 - 100 / (1 + gain / loss) if loss else 100 if gain else 50)
    return np.array(values)


def stochastic(bars, t, period=5, slowing=3):
    above = width = 0
    for end in range(t - slowing + 1, t + 1):
        span = bars[end - period + 1 : end + 1]
        above, width = above + bars["close"][end] - span["low"].min(), width + span["high"].max() - span["low"].min()
    return 100 * above / width if width else 100


def zigzag(bars, depth, deviation, backstep):
    """The pivots as a terminal would draw them after these bars, as (bar, side)."""
    candidates = {}
    for side, prices in ((1, bars["high"]), (-1, -bars["low"])):
        candidates[side], last = set(), None
        for t in range(depth - 1, len(bars)):
            extreme = prices[t - depth + 1 : t + 1].max()
            if extreme != last and extreme - prices[t] <= deviation:
                candidates[side] -= {bar for bar in range(max(0, t - backstep), t) if prices[bar] < extreme}
                candidates[side] |= {t} if prices[t] == extreme else set()
            last = extreme
    pivots = []
    for t in range(len(bars)):
        bar, side = pivots[-1] if pivots else (0, 0)
        if turns := [other for other in (-1, 1) if other != side and t in candidates[other]]:
            pivots.append((t, turns[0]))
        elif side and t in candidates[side]:
            prices = bars["high"] if side > 0 else -bars["low"]
            pivots[-1] = (t if prices[t] > prices[bar] else bar), side
    return pivots
