"""What a start does with stored state when the settings have changed, or a file is lost."""

import asyncio
import stat

import numpy as np
import pytest

from bot.config.schema import Config
from bot.engine.plugins import decider_for
from bot.engine.trade import trades_of
from bot.errors import UserError
from bot.feeds.messages import BarMessage
from bot.model_files import model_path, save_model
from bot.research.backtest import backtest
from bot.service.check.run import _stored
from bot.service.health.status import status
from bot.service.services import Services
from bot.service.start import restore_engine, start_runners
from bot.service.telemetry.metrics import Metrics
from bot.store.backup import back_up, restore
from bot.store.bars import rows_of
from bot.store.identity import Identity
from bot.store.journal import Journal, StrategyRow
from bot.store.lock import exclusive
from bot.store.panels import window
from bot.training.trainer import Trainer
from kernels.device import open_device
from strategies.portfolio.panel import Series
from tests.bot.engine.driver import Driver
from tests.helpers import ROOT, fast_keys, fitting, trending, write_bars

BARS = trending(1500)
RIDGE = (ROOT / "examples/ridge.py").read_text()


def refuse(_, error):
    raise error


def evidence(config):
    return _stored("euro", config.strategies["euro"], config)[0].detail


class Folder:
    """A state folder on which a strategy is started again and again, without a daemon around it."""

    def __init__(self, path):
        self.path, self.state = path, path / "state"
        write_bars(path / "history.csv", BARS[:1300])

    def config(self, source=RIDGE, **changes):
        (self.path / "own.py").write_text(source)
        keys = fast_keys(history="history.csv", gate={"paper_trades": 5}, **changes) | {"policy": "own.py"}
        return Config.model_validate({"strategies": {"euro": keys}}, context=self.path)

    def run(self, config, until=1300):
        """Decides on the history and then on fresh bars, and returns the engine's state at the start and at the end."""
        with exclusive(self.state), Journal(self.state, write=True) as journal:
            services = Services(self.state, journal, Trainer(), Metrics())
            self.runner = runner = asyncio.run(start_runners(config.strategies, services, None, refuse))["euro"]
            engine, before = runner.engine, runner.engine.state.model_copy(deep=True)
            engine.decide_with(decider_for(runner.strategy.policy, 0))
            self.first_target = engine.snapshot().target("EURUSD")
            for bar in BARS[BARS["time"] > journal.last_received("euro")][: max(0, until - 1300)].tolist():
                runner.feed.receive("EURUSD", BarMessage(bar, True, None), False, bar[0] + 900)
            while runner.feed.is_behind:
                if not runner._step():
                    wanted = engine.lifecycle.wanted
                    job = engine.job(window("euro", engine.strategy, wanted, journal))
                    save_model(model := job.run(open_device("cpu")), model_path(self.state, model.name))
                    engine.on_training(job, model, job.is_clearly_worse(model))
            self.trades = {name: list(journal.trades(name)) for name in ("euro", "euro.1")}
        return before, engine.state


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {
            "source": RIDGE.replace("# the last row has no outcome yet", "").replace("A policy of your own", "Mine")
            + "\n\n"
        },
        {"account": {"capital": 50_000}},
        {"training": {"seed": 0}},
    ],
)
def test_a_comment_or_a_key_that_decides_nothing_keeps_everything(folder, change):
    _, ended = folder.run(folder.config(), until=1350)
    assert (ended.gate.open, ended.paper.trades > 5) == (True, True)
    assert evidence(folder.config(**change)) == "kept"
    assert folder.run(folder.config(**change))[0] == ended


@pytest.mark.parametrize("lots", [0.01, 10])
def test_a_new_size_keeps_the_evidence_and_goes_on_gathering_the_same(folder, tmp_path_factory, lots):
    _, ended = folder.run(folder.config(), until=1350)
    assert ended.of("EURUSD").account.position.lots
    began, resized = folder.run(folder.config(lots=lots), until=1450)
    assert (began.gate, began.paper, began.lineage) == (ended.gate, ended.paper, ended.lineage)
    assert began.of("EURUSD").account.profit == pytest.approx(ended.of("EURUSD").account.profit)
    assert {abs(trade.lots) for trade in folder.trades["euro"] if trade.open_time > ended.last_bar} == {lots}
    assert sum(trade.profit for trade in folder.trades["euro"]) == pytest.approx(resized.of("EURUSD").account.realised)
    other = Folder(tmp_path_factory.mktemp("other"))
    other.run(other.config(), until=1350)
    assert resized.gate.total == pytest.approx(other.run(other.config(), until=1450)[1].gate.total, abs=1)


@pytest.mark.parametrize("change", [{"costs": {"slippage": 1}}, {"source": RIDGE.replace("cost / 2", "cost / 3")}])
def test_after_a_change_that_decides_the_history_is_walked_again_at_twice_the_odds(folder, change):
    folder.run(folder.config(), until=1350)
    earlier, config = folder.trades["euro"], folder.config(**change)
    said = evidence(config)
    assert ("costs.slippage" if "costs" in change else "the policy's code") in said
    assert said.endswith("opens at 200")
    began, ended = folder.run(config)
    assert (began.bars, folder.first_target.lots, folder.first_target.cause) == (0, 0, "gate")
    assert (ended.bars, ended.gate.threshold, ended.gate.open, ended.paper.trades) == (1350, 200, True, 0)
    assert ended.gate.bets <= 1350 - config.strategies["euro"].training.window  # none before the first model
    walked = trades_of(backtest(config.strategies["euro"], BARS[:1350], open_device("cpu")).trades)
    assert (folder.trades["euro"], folder.trades["euro.1"]) == (walked[:-1], earlier)
    assert folder.run(folder.config())[1].gate.threshold == 400  # to change back is one more try


def test_a_damaged_pinned_model_stays_pinned_and_nothing_trades(folder, alerts):
    folder.run(config := folder.config())
    (engine := folder.runner.engine).pin(engine.lifecycle.model)
    with Journal(folder.state, write=True) as journal:
        journal.save_engine_state("euro", engine.state)
    whole = (file := model_path(folder.state, engine.state.lineage.model)).read_bytes()
    file.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    _, ended = folder.run(config, until=1400)
    assert (ended.lineage.pinned, ended.lineage.model, ended.lineage.pending) == (True, file.stem, None)
    assert (ended.of("EURUSD").account.position.lots, "the pinned model cannot serve" in alerts()[0]) == (0, True)
    with exclusive(folder.state):
        assert "pinned model cannot be loaded" in status(config)["strategies"]["euro"]["not_trading"]
    file.write_bytes(whole)
    assert folder.run(config, until=1450)[1].of("EURUSD").account.trades > ended.of("EURUSD").account.trades


@pytest.mark.parametrize("models", [True, False])
@pytest.mark.parametrize("lose", [lambda path: path.write_bytes(b""), lambda path: path.unlink()])
def test_a_lost_or_emptied_journal_is_never_taken_for_a_new_one(folder, lose, models):
    folder.run(config := folder.config())
    back_up(folder.state, folder.path / "backup")
    lose(folder.state / "journal.sqlite")
    for path in [folder.state / "journal.created"] if models else (folder.state / "models").iterdir():
        path.unlink()
    for use in (folder.run, status):
        with pytest.raises(UserError, match="empty or missing, but this folder has held a journal"):
            use(config)
    folder.state.rename(folder.path / "aside")
    restore(folder.path / "backup", folder.state)
    assert folder.run(config)[0].bars == 1300


def test_only_its_user_can_read_the_state(folder):
    folder.state.mkdir(mode=0o755)
    folder.run(folder.config())
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder.state, folder.state / "journal.sqlite")] == [
        0o700,
        0o600,
    ]


def test_nothing_unreadable_is_stored(folder):
    _, state = folder.run(folder.config())
    with Journal(folder.state, write=True) as journal:
        with pytest.raises(ValueError, match="peak"):
            journal.save_engine_state("euro", state.model_copy(update={"peak": np.nan}))
        assert journal.engine_state("euro") == state


def test_a_model_keeps_serving_when_a_release_changes_the_default_features(tmp_path):
    keys = {"timeframe": "1d", "policy": {"fit": {"steps": 50}}}
    old = fitting(**keys | {"policy": keys["policy"] | {"features": ["shape", "candle", "averages"], "bars": 3}})
    new, bars = fitting(**keys), trending(600, timeframe=86_400)
    engine = Driver(old, bars).feed(len(bars)).engine
    with Journal(tmp_path, write=True) as journal:
        (tmp_path / "models").mkdir(exist_ok=True)
        save_model(engine.lifecycle.model, model_path(tmp_path, engine.state.lineage.model))
        with journal.transaction():
            journal.save_strategy("euro", StrategyRow(Identity.of(new)))
            journal.add_bars("euro", rows_of("EURUSD", Series(bars, bars["time"])))
            journal.save_engine_state("euro", engine.state)
        restored = restore_engine("euro", new, journal)[0]
    restored.reconfigure(new)
    assert new.policy.inputs != restored.strategy.policy.inputs == old.policy.inputs
    assert restored.lifecycle.model.name == engine.state.lineage.model
