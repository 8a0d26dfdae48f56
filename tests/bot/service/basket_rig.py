"""Runs a basket's runner on a real journal, with no daemon around it, so that a test can say how each bar arrives."""

import asyncio
import json
from contextlib import ExitStack

from bot.config.schema import Config
from bot.engine.plugins import decider_for
from bot.engine.trade import fill_lines
from bot.feeds.messages import SkippedMessageError, messages_of
from bot.files.folder import list_files
from bot.model_files import model_path, save_model
from bot.research import tables
from bot.research.backtest import backtest
from bot.research.resolve import StrategyArgs, resolve_data
from bot.service.services import Services
from bot.service.start import start_runners
from bot.service.telemetry.metrics import Metrics
from bot.service.terms import on_terms
from bot.store.journal import Journal
from bot.store.lock import exclusive
from bot.store.panels import window
from bot.training.trainer import Trainer
from kernels.device import open_device
from strategies.settings import DAY, merged
from tests.baskets import COSTS
from tests.helpers import write_bars

KEYS = {
    "timeframe": "1d",
    "policy": "trend",
    "account": {"capital": 1e6},
    "instrument": {"kind": "other"},
    "costs": COSTS,
    "training": {"device": "cpu"},
}


def write_folder(folder, bars):
    folder.mkdir(exist_ok=True)
    for symbol, own in bars.items():
        write_bars(folder / f"{symbol}.csv", own)
    return folder


def backtest_of(folder, keys):
    symbols = {"symbols": [path.stem for path in folder.glob("*.csv") if path.stem != "instruments"]}
    (config := folder.with_suffix(".yaml")).write_text(json.dumps({"strategies": {"basket": symbols | keys}}))
    data = resolve_data(list_files([folder]), StrategyArgs(config))
    return backtest(data.strategy, data.panel(), open_device("cpu"))


def fills_of(result):
    """The backtest's fills, without those that only close what is still traded at its end."""
    ended = {symbol.name for symbol in result.symbols if symbol.steps[-1] < result.times[-1] - 10 * DAY}
    return [line for line in tables.fill_lines(result) if not line.endswith(",end\n") or line.split(",")[1] in ended]


def refuse(_, error):
    raise error


class Rig:
    def __init__(self, path):
        self.path, self._stack = path, ExitStack()
        self._stack.enter_context(exclusive(path / "state"))
        self.journal = self._stack.enter_context(Journal(path / "state", write=True))
        self.close = self._stack.close

    def start(self, symbols, is_polled=False, **keys):
        """Starts, or starts again as after a kill: only the journal is kept."""
        self.keys = merged(KEYS, keys) | {"symbols": list(symbols)}
        self.config = config = Config.model_validate({"strategies": {"basket": self.keys}}, context=self.path)
        self.journal.add_strategies(config.strategies)
        strategy = on_terms("basket", config.strategies["basket"], self.journal)
        services = Services(self.path / "state", self.journal, Trainer(), Metrics(), is_polled=is_polled)
        self.runner = asyncio.run(start_runners({"basket": strategy}, services, None, refuse))["basket"]
        self.engine, self.feed = self.runner.engine, self.runner.feed
        self.engine.decide_with(decider_for(strategy.policy, 0, strategy.sizer is not None))
        return self.decide()

    def send(self, symbol, bars, fresh=False, **more):
        for message in messages_of(bars):
            now = message.time + DAY + 10**9 * (not fresh)
            self.feed.receive(symbol, message._replace(confirmed=True, **more), False, now)

    def send_days(self, bars, first, last, fresh=False):
        """Sends the bars that open in these days, in the order of time, and decides after each."""
        for time in sorted({time for own in bars.values() for time in own["time"].tolist() if first <= time < last}):
            for symbol, own in bars.items():
                self.send(symbol, own[own["time"] == time], fresh)
            self.decide()

    def try_to_send(self, symbol, message):
        try:
            self.feed.receive(symbol, message, False, 4e9)
        except SkippedMessageError as skip:
            return skip.reason

    def decide(self):
        while self.runner._step() or self.feed.is_behind:
            if self.engine.lifecycle.awaits_training:
                job = self.engine.job(
                    window("basket", self.engine.strategy, self.engine.lifecycle.wanted, self.journal)
                )
                save_model(model := job.run(open_device("cpu")), model_path(self.path / "state", model.name))
                self.engine.on_training(job, model, False)
                self.runner.commit()
        self.feed.store()
        return self

    @property
    def fills(self):
        return list(fill_lines(self.journal.virtual_fills("basket")))

    def position(self, symbol):
        return self.engine.state.symbols[symbol].account.position.lots

    def decided(self, symbol):
        query = "SELECT time FROM decisions WHERE symbol = ? ORDER BY time"
        return [time for (time,) in self.journal.db.execute(query, (symbol,))]
