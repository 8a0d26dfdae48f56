"""Own policies: plain rules, those that look at their position, and pooled ones."""

import numpy as np
import pytest

import habibot
from bot.engine.engine import Engine
from bot.errors import UserError
from bot.research.backtest import backtest
from kernels.device import open_device
from strategies.outcomes import outcomes
from tests.baskets import basket, daily
from tests.bot.engine.driver import Driver
from tests.helpers import ROOT, block_of, fast_strategy, same, trending

BARS = trending(700)
HEAD = "import numpy as np\nfrom habibot import *\n"
TIME_EXIT = """
class Settings(PolicySettings):
    kind: str = "time_exit"
    features: Features = ("candle",)
    bars: Span = 1
    def build(self): return TimeExit()
class TimeExit(Policy):
    def train(self, bars, windows, market, device): return (Fit({}, 0) for _ in windows)
    def targets(self, tensors, block):
        bars, targets = block.bars[-len(block.rows) :], np.zeros(len(block.rows), TARGET)
        if POSITION:
            targets["keep"] = bars["time"] - block.account.position.time < 5 * 900
        else:
            targets["lots"] = (bars["close"] < bars["open"]) * SIZE
        return targets
"""


def own(tmp_path, code, **keys):
    (tmp_path / "own.py").write_text(HEAD + code)
    policy = {"kind": str(tmp_path / "own.py"), **keys.pop("policy", {})}
    return fast_strategy(policy=policy, relevance=False, **keys)


def test_the_moving_average_cross_trades_at_the_open_after_each_cross():
    strategy = fast_strategy(policy={"kind": str(ROOT / "examples/cross.py"), "fast": "5", "slow": 30})
    result = backtest(strategy, BARS, None)
    sides = np.sign(
        [BARS["close"][t - 4 : t + 1].mean() - BARS["close"][t - 29 : t + 1].mean() for t in range(100, 699)]
    )
    turns = np.flatnonzero(np.diff(sides, prepend=0))
    assert same(result.trades["open_time"], BARS["time"][101 + turns])
    assert same(result.trades["lots"], 0.1 * sides[turns])
    assert (result.runs, result.first) == ([], 100)


def test_a_function_is_a_policy_in_python():
    def long_on_mondays(bars, day=0):
        return bars.index.day_of_week == day

    trades = habibot.backtest(BARS, symbol="EURUSD", policy={"kind": long_on_mondays, "day": 1}).trades
    assert {(trade.side, trade.open_time // 86_400 % 7, trade.open_time % 86_400) for trade in trades} == {
        ("buy", 5, 900)
    }
    assert habibot.backtest(BARS, symbol="EURUSD", policy=long_on_mondays).trades != trades


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("np.sign(bars.close.shift(-1) - bars.close)", "change when later bars are added"),
        ("np.sign(bars.close - bars.close.mean())", "change when later bars are added|depends on more"),
        ("np.tanh(50 * (bars.close - bars.close.iloc[0]))", "depends on more than its last 200 bars"),
        ("(bars.close.shift(-1) > bars.close) & (bars.index > '2024-04-08')", "change when later bars are added"),
        ("bars.close * 5", "from -1 to 1"),
        ("bars.close.diff().dropna() > 0", "a position for each of its bars"),
        ("None", "a position for each of its bars"),
        ("['buy'] * len(bars)", "from -1 to 1"),
    ],
)
def test_a_rule_that_would_trade_otherwise_live_is_refused(tmp_path, body, message):
    with pytest.raises(UserError, match=message):
        backtest(own(tmp_path, f"def rule(bars): return {body}", policy={"history": 200}), BARS, None)


def test_a_rule_takes_lists_and_names_a_wrong_key():
    def votes(bars, periods=(5, 20), skip=None, **_):
        return np.sign(sum(np.sign(bars.close.diff(period)) for period in periods))

    policy = fast_strategy(policy={"kind": votes, "periods": ["10", 150], "skip": "2"}).policy
    assert (policy.arguments, policy.memory) == ({"periods": (10, 150), "skip": 2}, 1500)
    with pytest.raises(UserError, match=r"periods: .*the keys of votes"):
        habibot.backtest(BARS, symbol="EURUSD", policy={"kind": votes, "periods": 5})


def test_a_rule_that_fails_is_told_what_it_was_given():
    with pytest.raises(KeyError, match="700 bars, with the columns open, high"):
        backtest(fast_strategy(policy={"kind": lambda bars: bars["Close"]}), BARS, None)


def test_the_verdict_names_only_the_symbols_that_a_model_never_saw():
    bars, policy = {name: daily(seed, 400) for seed, name in enumerate("ABC")}, str(ROOT / "examples/ridge.py")
    model = habibot.train({name: bars[name] for name in "AB"}, policy=policy, training={"window": 300})
    verdict = habibot.backtest({name: bars[name] for name in "BC"}, model=model, policy=policy).summary["verdict"]
    assert verdict.endswith("trained on 2 symbols, not on C. Its policy learns each symbol apart, and trades no other.")


@pytest.mark.parametrize("lots", [0.1, None])
def test_a_policy_that_looks_at_its_position_gets_the_same_trades_everywhere(tmp_path, lots):
    code = TIME_EXIT.replace("POSITION", "block.account.position.lots").replace("SIZE", "block.market.lots")
    strategy = own(tmp_path, code, lots=lots)
    result, driver = backtest(strategy, BARS, open_device("cpu")), Driver(strategy, BARS).feed(500)
    for stop in range(501, len(BARS) + 1):
        (driver.restart() if stop % 50 == 0 else driver).feed(stop)
    assert same(driver.all("trades"), result.trades[: len(driver.all("trades"))])
    assert len(driver.all("trades")) > 10
    assert (result.trades["close_time"] - result.trades["open_time"]).max() == 6 * 900


def test_a_rule_can_ask_for_its_position(tmp_path):
    code = "def rule(bars, position, hold=4):\n"
    code += "    return 1 if not position.lots or bars.index[-1].timestamp() - position.time < (hold - 1) * 900 else 0"
    strategy = own(tmp_path, code, lots=None)
    trades = backtest(strategy, BARS[:150], None).trades
    assert set(trades["close_time"][:-1] - trades["open_time"][:-1]) == {4 * 900}
    engine = Engine(strategy)
    assert same(np.concatenate([engine.on_bars(BARS[t : t + 1]).symbols[0].trades for t in range(150)]), trades[:-1])


def test_plain_lots_of_an_own_policy_are_not_scaled_to_the_capital(tmp_path):
    risen = BARS.copy()
    for name in ("open", "high", "low", "close"):
        risen[name] *= np.linspace(1, 3, len(BARS))
    strategy = own(tmp_path, TIME_EXIT.replace("POSITION", "False").replace("* SIZE", "* 0.5 + 0.5"), lots=None)
    assert set(backtest(strategy, risen, open_device("cpu")).symbols[0].targets["lots"][500:]) <= {0.5, 1}


def test_outcomes_run_from_the_fill_and_pay_funding():
    bars = daily(0, 300, funding=True)
    found = outcomes(block := block_of(basket({"A": bars})[0], bars), 2)
    t = 200
    earned = bars["open"][t + 2] / bars["open"][t + 1] + bars["open"][t + 3] / bars["open"][t + 2] - 2
    earned -= bars["funding"][t + 1 : t + 3].sum()
    assert found[t - 300] * habibot.deviations(bars)[t] == pytest.approx(earned / 2)
    assert np.isnan(found).tolist() == [False] * (len(block.rows) - 3) + [True] * 3


def test_the_pooled_example_learns_a_planted_trend():
    pytest.importorskip("lightgbm")
    bars = {f"S{seed}": daily(seed, 1000) for seed in range(30)}
    result = backtest(
        *basket(bars, policy=str(ROOT / "examples/boosted.py"), training={"every": "400d"}), open_device("cpu")
    )
    gains = np.diff(result.profit[result.first :])
    assert gains.mean() / gains.std() * 16 > 2


def test_a_parameter_may_have_the_name_of_one_of_our_properties(tmp_path):
    code = "def rule(bars, lookback=5): return np.sign(bars.close.diff(lookback))"
    named, other = (
        own(tmp_path, code, policy={"lookback": 30}),
        own(tmp_path, code.replace("lookback=5", "n=30").replace("lookback", "n")),
    )
    assert same(backtest(named, BARS, None).trades, backtest(other, BARS, None).trades)


def test_a_pegged_symbol_is_not_levered_up_to_an_equal_risk():
    peg = daily(9, 400, volatility=1e-5, close_only=True)
    bars = {"A": daily(0, 400), "B": daily(1, 400), "PEG": peg}
    result = backtest(*basket(bars, policy=str(ROOT / "examples/cross.py")), None)
    assert 0 < np.abs(result.symbols[2].lots * peg["close"]).max() < 5e5
