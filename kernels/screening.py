"""Looks for the marks of prices that nobody could trade, and takes lone spikes out of bars."""

import math

import numpy as np

from kernels.arrays import Bools, Floats, Integers, Records
from kernels.jit import cpu_kernel

_BETS = 0.12, 0.3, 0.7  # a small one notices a faint symptom, and a large one a plain symptom soon
_SUSPECT, _ALARM, _MOST = np.exp([3.0, 12.0, 16.0])  # e-values; the cap lets an alarm end once the bars are sound
_MILD = 8  # the symptoms from here on are too faint to count alone, so each has a trading rule that must win too
_MILD_BETS, _RULE_BET = (0.08, 0.15, 0.22), 0.12  # larger ones would take a real edge's luck for a symptom
_RATE, _TRAIL_RATE = 1 / 50, 0.4
_SPIKE = 5.0  # usual moves of the close


@cpu_kernel
def _likeness(a: float, b: float) -> float:
    """Return a correlation of one pair, from -1 to 1, which no change of volatility and no outlier can sway."""
    return 2 * a * b / (a * a + b * b) if a * b != 0 else 0.0


@cpu_kernel
def _bounded(value: float) -> float:
    return min(max(value, -1.0), 1.0)


@cpu_kernel
def _most_momentum(wicks: float) -> float:
    """Return the likeness of successive moves that is believed, given the wicks' share of the range.

    A random walk's is about half. A real trend shortens the wicks somewhat; smoothing leaves them, or takes them away.
    """
    return min(max(1.5 * (wicks - 0.17), 0.03), 0.24, max(0.62 - wicks, 0.14))


@cpu_kernel
def _grown(wealth: float, gain: float) -> float:
    return min(max(wealth * (1 + gain), 1.0), _MOST)


@cpu_kernel
def _held_to(wealth: float, rule: float) -> float:
    """Return what a mild symptom's wealth counts for, given that of the rule that would profit from it.

    Real bars show traces of these symptoms, which do no harm while they predict nothing. The power keeps the rule
    ahead of the gate, which may be betting on a better one.
    """
    return min(wealth, rule * math.sqrt(rule))


@cpu_kernel
def watch_prices(
    bars: Records, costs: Floats, memory: Floats, e_values: Floats, alarms: Bools
) -> tuple[Integers, Bools, Bools]:
    """Return each bar's symptom under alarm or -1, whether one was suspected before it, and whether it undoes a spike.

    Each symptom is a score whose mean is at most 0 on traded prices. A wealth that is bet on it never falls below 1,
    as in Page's CUSUM. Its alarm starts at `_ALARM`, and ends when the wealth is back at 1, or at `_SUSPECT` for
    a mild one. `costs` are those of one fill. The last three arguments are state, and `strategies.market.tradeability`
    names their parts.

    The mild symptoms rest on a symmetry. Playing a bar's ticks in reverse order keeps its body and swaps its wicks, so
    under a drift of any size that lasts through the bar, either wick is as likely to be the longer one, whatever the
    body and the bars before. Smoothing breaks that, since what it held back arrives at the start of the next bar.
    """
    found, suspect, undone = np.full(len(bars), -1), np.zeros(len(bars), np.bool_), np.zeros(len(bars), np.bool_)
    last, means, rules = memory[:7], memory[7:13], memory[13:]
    before, last_move, last_tilt, last_lean, last_body, last_skew, last_place = last
    usual, wicks, momentum, usual_skew, older_skews, older_moves = means
    scores, doubt = np.zeros(len(alarms)), e_values[:_MILD].max() > _SUSPECT or alarms.any()
    for k in range(_MILD, len(alarms)):
        doubt = doubt or _held_to(e_values[k].max(), rules[k - _MILD]) > _SUSPECT
    for t in range(len(bars)):
        first, high, low, close = bars[t]["open"], bars[t]["high"], bars[t]["low"], bars[t]["close"]
        move, body, span = close - (before or close), abs(close - first), high - low
        lean = high + low - first - close  # the upper wick less the lower
        is_lopsided, follows = abs(lean) > 1e-6 * span > 0, _likeness(move, last_move)
        tilt = lean / span if is_lopsided and low < first < high else 0.0  # old data often have an extreme for an open
        # Short wicks tell as much as long ones. Some feeds' always lean one way, as when the highs are asks.
        skew = lean / max(span - body, abs(lean)) - usual_skew if is_lopsided else 0.0
        rise = _bounded((close - first) / span) if span else 0.0
        place = _bounded((2 * close - high - low) / span) if span else 0.0
        if usual:
            # What the open gives away to one who follows the last move, beyond what a fill costs.
            gift = np.sign(last_move) * (before - first) - costs[t]
            scores[0] = min(abs(last_move) / usual, 1) * _bounded(gift / usual) - 0.01 if span else -0.1
            scores[1] = 0.1 if body and abs(body - last_body) < 0.01 * body else -0.9
            scores[2] = _likeness(tilt, last_tilt) - 0.04 if momentum > 0.05 else -0.04
            scores[3] = 0.15 if is_lopsided and abs(2 * close - high - low) <= span / 2 else -0.85
            scores[4] = follows - (_most_momentum(wicks) if span else 0.1)
            scores[5] = _bounded(last_lean * (close - first) / (2 * usual * usual)) - 0.03 * (momentum < 0.08 or doubt)
            back = (np.sign(last_move) * (first - close) - 2 * costs[t]) / abs(last_move)
            scores[6] = _bounded(back - 0.2) if abs(last_move) > _SPIKE / 2 * usual else -0.001
            scores[7] = last_skew * rise - 0.1 if last_skew and not last_move else -0.001
            scores[8] = last_place * skew - 0.01
            scores[9] = 0.1 if span and wicks < 0.05 else last_skew * skew - 0.012  # only wicks can vouch for a move
            scores[10] = rise * skew - 0.09  # real bars overshoot and come back, which gives up to 0.06
            scores[11] = _bounded(2 * older_skews) * skew - 0.012
            scores[12] = 0.075 - 3 * (abs(place) > 0.92) if is_lopsided else -0.01  # real closes: 1 in 25 or more
            pace, trend = _bounded(last_move / (1.5 * usual)), _bounded(2 * older_moves)
            for k, side in enumerate((last_place, pace, last_skew, trend, _bounded(trend + pace / 2))):
                rules[k] = _grown(rules[k], _RULE_BET * side * rise)
            older_skews += _TRAIL_RATE * (last_skew - older_skews)
            older_moves += _TRAIL_RATE * (pace - older_moves)
            undone[t] = abs(last_move) > _SPIKE * usual and move / last_move < -2 / 3
        suspect[t], doubt = doubt, False
        for k in range(len(scores) - 1, -1, -1):
            most, score, bets = 1.0, scores[k], _BETS if k < _MILD else _MILD_BETS
            for bet in range(len(bets)):
                e_values[k, bet] = wealth = _grown(e_values[k, bet], bets[bet] * score)
                most = max(most, wealth)
            most = most if k < _MILD else _held_to(most, rules[k - _MILD])
            if most > _SUSPECT or alarms[k]:
                end = 1.0 if k < _MILD else _SUSPECT  # small bets take too long to lose all that they won
                alarms[k] = most >= _ALARM or (alarms[k] and most > end)
                found[t], doubt = k if alarms[k] else found[t], doubt or most > end
        if move:
            usual = usual + _RATE * (min(abs(move), _SPIKE * usual) - usual) if usual else abs(move)
        wicks += _RATE * ((1 - body / span if span else 0.0) - wicks) if span or move else 0.0
        momentum += _RATE / 2 * (follows - momentum)
        before, last_move, last_tilt, last_lean, last_body = close, move, tilt, lean, body
        last_skew, last_place, usual_skew = skew, place, usual_skew + _RATE / 2 * skew
    last[:] = before, last_move, last_tilt, last_lean, last_body, last_skew, last_place
    means[:] = usual, wicks, momentum, usual_skew, older_skews, older_moves
    return found, suspect, undone


@cpu_kernel
def watch_symbols(
    bars: Records, costs: Floats, ends: Integers, memories: Floats, e_values: Floats, alarms: Bools
) -> tuple[Integers, Bools, Bools]:
    """Run `watch_prices` on the stacked bars of several symbols. The last three arguments have a row for each."""
    found, suspect, undone = np.empty(len(bars), np.int64), np.empty(len(bars), np.bool_), np.empty(len(bars), np.bool_)
    for i, end in enumerate(ends):
        start = ends[i - 1] if i else 0
        own = watch_prices(bars[start:end], costs[start:end], memories[i], e_values[i], alarms[i])
        for t in range(end - start):
            found[start + t], suspect[start + t], undone[start + t] = own[0][t], own[1][t], own[2][t]
    return found, suspect, undone


@cpu_kernel
def evidence(returns: Floats, suspect: Bools, undoes_spike: Bools) -> Floats:
    return np.where(suspect, np.nan, np.where(undoes_spike & (returns > 0), 0.0, returns))


@cpu_kernel
def despike(bars: Records, period: int, limit: float) -> Records:
    """Return the bars with each spike cut back to the closes on either side of it.

    A spike reaches beyond those by more than `limit` times the mean of the `period` true ranges around it.
    """
    out, ranges = bars.copy(), np.zeros(len(bars))
    for t in range(len(bars)):
        before = bars[max(t - 1, 0)]["close"]
        ranges[t] = max(bars[t]["high"], before) - min(bars[t]["low"], before)
    for t in range(len(bars) if len(bars) > 2 else 0):
        # At either end, the one neighbour stands for both.
        before, after = bars[t - 1 if t else 1]["close"], bars[t + 1 if t + 1 < len(bars) else t - 1]["close"]
        top, bottom = max(before, after), min(before, after)
        beyond, total, count = max(bars[t]["high"] - top, bottom - bars[t]["low"]), 0.0, 0
        for near in range(max(0, t - period // 2), min(len(bars), t + period // 2 + 2)):
            if ranges[near] and not t <= near <= t + 1:
                total, count = total + ranges[near], count + 1
                if total * limit >= beyond * period:  # as with most bars after a few terms
                    break
        if count >= period // 5 and beyond * count > limit * total:
            _clip(out[t], bottom, top)
            if t + 1 < len(bars) and not bottom - beyond / 2 < bars[t + 1]["open"] < top + beyond / 2:
                _clip(out[t + 1], bottom, top)  # its open is a copy of the bad close
    return out


@cpu_kernel
def check_despiked(
    low: int, high: int, bars: Records, cleaned: Records, spans: Integers, period: int, limit: float, out: Bools
) -> None:
    """Say whether despiking each span alone gives its part of `cleaned`. Only bars near its ends can differ."""
    for index in range(low, high):
        (start, stop), out[index] = spans[index], True
        for first, checked in ((start, start), (max(start, stop - 2 * period), max(start, stop - period))):
            alone = despike(bars[first : min(first + 2 * period, stop)], period, limit)
            for t in range(checked, min(checked + period, stop)):
                a, b = alone[t - first], cleaned[t]
                if (a["open"], a["high"], a["low"], a["close"]) != (b["open"], b["high"], b["low"], b["close"]):
                    out[index] = False


@cpu_kernel
def _clip(bar: np.void, bottom: float, top: float) -> None:
    bar["open"], bar["close"] = min(max(bar["open"], bottom), top), min(max(bar["close"], bottom), top)
    bar["high"], bar["low"] = min(max(bar["high"], bottom), top), min(max(bar["low"], bottom), top)
