"""What release 0.1.0 stored must open whole, and carry on. `0.1.0/write.py` says how it was made."""

import asyncio
import csv
import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

import habibot
from bot.config.load import load_config
from bot.config.strategy import StrategySettings
from bot.engine.plugins import decider_for
from bot.engine.trade import csv_lines
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.feeds.messages import BarMessage
from bot.model_files import load_model, save_model
from bot.research.resolve import StrategyArgs
from bot.service.execution import ExecutionService
from bot.service.health.status import status
from bot.service.runner import StrategyRunner
from bot.service.services import Services
from bot.service.start import apply_changes, changed_keys, restore_engine
from bot.service.telemetry.metrics import Metrics
from bot.store import migrations
from bot.store.backup import back_up
from bot.store.identity import Identity
from bot.store.journal import Journal
from bot.training.trainer import Trainer
from tests.bot.execution.simulated import LOT, SimulatedVenue
from tests.clocks import FastClock
from tests.helpers import add_a_setting, change_a_default

RELEASED = Path(__file__).with_name("0.1.0")
STORED_BARS = 1500


@pytest.fixture
def config(tmp_path):
    return load_config(shutil.copytree(RELEASED, tmp_path / "copy") / "habibot.yaml")


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)]
    return [value if isinstance(value, str | None) else float(value)]


def assert_as_released(trades, name):
    """The release charged swap on the entry's price, so a profit may differ by a cent or so."""
    ours, theirs = (
        list(csv.DictReader(lines))
        for lines in (csv_lines(trades), (RELEASED / f"{name}.trades.csv").read_text().splitlines())
    )
    assert [float(row.pop("profit")) for row in ours] == pytest.approx(
        [float(row.pop("profit")) for row in theirs], abs=0.02
    )
    assert ours == theirs


def test_status_says_what_the_release_said_and_reading_changes_nothing(config):
    said, before = json.loads((RELEASED / "status.json").read_text()), dump(config.state_dir / "journal.sqlite")
    for name, facts in json.loads(json.dumps(status(config)))["strategies"].items():
        assert facts.items() >= said["strategies"][name].items()
    assert dump(config.state_dir / "journal.sqlite") == before
    assert back_up(config.state_dir, config.state_dir.with_name("backup")) == 12


def test_a_migration_keeps_a_copy_and_loses_no_row_and_no_value(config):
    before = dump(path := config.state_dir / "journal.sqlite")
    with (
        Journal(config.state_dir, write=True) as journal,
        closing(sqlite3.connect(path.with_stem("journal-schema-2"))) as old,
    ):
        assert (old.execute("PRAGMA user_version").fetchone()[0], list(old.iterdump())) == before
        for table in ("identity", "decisions", "trades", "trainings", "fills", "accounts"):
            columns = ", ".join(row[1] for row in old.execute(f"PRAGMA table_info({table})"))
            query = f"SELECT {columns if table in ('decisions', 'trades') else '*'} FROM {table}"
            assert journal.db.execute(query).fetchall() == old.execute(query).fetchall() != []
        in_price = [(*row[:7], pytest.approx(row[7] * 1e-5), row[8]) for row in old.execute("SELECT * FROM bars")]
        query = "SELECT strategy, time, open, high, low, close, volume, spread, fresh FROM bars"
        assert journal.db.execute(query).fetchall() == in_price != []
        ledger = Ledger(journal)
        pairs = []
        for account, name, text in old.execute("SELECT * FROM books"):
            whole = ledger.strategy(account, name).model_dump(
                mode="json", exclude={"account", "strategy", "currency"}, exclude_unset=True
            )
            parts = [ledger.states_of(name)[0].model_dump(mode="json", exclude_unset=True), whole]
            assert sorted(leaves(parts), key=repr) == sorted(leaves(json.loads(text)), key=repr)
        pairs += [(ledger.order(key), text) for key, text in old.execute("SELECT id, ticket FROM orders")]
        for name, text in old.execute("SELECT name, state FROM strategies"):
            kept = {
                key: each for key, each in json.loads(text).items() if key not in ("recipe", "money", "live", "paused")
            }
            kept["also the symbol's"] = kept["last_bar"]
            kept["also in profit"] = kept["paper_trades"]
            pairs.append((journal.engine_state(name), json.dumps(kept)))
    for state, text in pairs:
        stored = leaves(state.model_dump(mode="json", exclude_unset=True))
        assert sorted(stored, key=repr) == sorted(leaves(json.loads(text)), key=repr)


@pytest.mark.parametrize("statements", [1, 3, 9, 20, 33])
def test_a_kill_during_a_migration_leaves_the_old_journal(config, statements):
    before = dump(path := config.state_dir / "journal.sqlite")
    if not (child := os.fork()):
        left, connect = iter(range(statements, -1, -1)), sqlite3.connect

        def doomed(*args, **options):
            db = connect(*args, **options)
            db.execute("PRAGMA cache_size = 1")  # so that unfinished changes reach the disk
            db.set_trace_callback(lambda _: next(left) or os.kill(os.getpid(), signal.SIGKILL))
            return db

        sqlite3.connect = doomed
        try:
            Journal(config.state_dir, write=True)
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert dump(path) == before
    with Journal(config.state_dir, write=True) as journal:
        assert journal.engine_state("pinned").gate.open
    assert dump(path.with_stem("journal-schema-2")) == before


def test_a_migration_that_fails_changes_nothing(config, monkeypatch):
    before = dump(path := config.state_dir / "journal.sqlite")
    monkeypatch.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, lambda db: db.execute("DROP TABLE absent")))
    with pytest.raises(UserError, match="no such table"):
        Journal(config.state_dir, write=True)
    assert dump(path) == before


@pytest.mark.parametrize("new_release", [None, add_a_setting, change_a_default])
def test_the_evidence_pins_and_models_survive_the_upgrade_and_the_next(config, new_release):
    with Journal(config.state_dir, write=True) as journal:
        for _ in range(2):  # from the release's hash, and then from the identity that the first start stored
            for name, strategy in config.strategies.items():
                before = journal.engine_state(name)
                engine, row = restore_engine(name, new_release(strategy) if new_release else strategy, journal)
                assert changed_keys(name, engine.strategy, journal) == ([], False)
                assert (engine.state, engine.lifecycle.model.name) == (before, before.lineage.model)
                assert (before.gate.open, row.paused) == (name != "paused", name == "paused")
                journal.save_strategy(
                    name, row._replace(identity=Identity.of(strategy, strategy.model and engine.lifecycle.model))
                )


def test_a_setting_that_the_user_changed_with_the_upgrade_still_voids_the_evidence(config):
    strategy = config.strategies["locked"]
    changed = strategy.model_copy(update={"policy": strategy.policy.model_copy(update={"stop_atr": 3.0})})
    with Journal(config.state_dir) as journal:
        assert changed_keys("locked", changed, journal) == (["settings"], False)


@pytest.mark.parametrize(("keys", "released"), json.loads((RELEASED / "hashes.json").read_text()))
def test_the_releases_settings_hash_is_recognised(keys, released):
    identity = Identity.of(StrategySettings.model_validate(StrategyArgs().to_keys(keys)))
    assert identity.changes_since(identity.model_copy(update={"schema_2_hash": released})) == []


@pytest.mark.parametrize("name", ["mlp", "search", "habi", "ridge"])
def test_each_policys_model_gives_the_releases_trades(name, tmp_path):
    model = load_model(RELEASED / f"{name}.safetensors")
    save_model(model, tmp_path / "again")
    assert load_model(tmp_path / "again").name == model.name
    policy = {"policy": str(RELEASED / "ridge.py")} if name == "ridge" else {}
    result = habibot.backtest(habibot.read_bars(RELEASED / "EURUSD.csv.gz")[1000:], model=model, lots=0.1, **policy)
    assert_as_released(result.trades, name)


async def test_it_trades_on_with_its_position_its_lock_its_halt_and_its_order_in_doubt(config, alerts):
    bars = habibot.read_bars(RELEASED / "EURUSD.csv.gz").bars
    venue = SimulatedVenue(("EURUSD", "GBPUSD", "AUDUSD", "NZDUSD"))
    clock = FastClock(speed=10**6)
    clock.now, clock.sleep = lambda: venue.now, lambda _: asyncio.sleep(0)
    venue.now = int(bars["time"][STORED_BARS]) + 10
    for symbol in ("EURUSD", "NZDUSD"):
        market = venue.markets[symbol]
        market.ours, market.price, market.stop = LOT / 10, 1.1001, Decimal("1.0951")
        venue.note(market)

    async def settle():
        for _ in range(30):
            await asyncio.sleep(0)

    with Journal(config.state_dir, write=True) as journal:
        services, service = (
            Services(config.state_dir, journal, Trainer(), Metrics()),
            ExecutionService(Ledger(journal), config.risk, clock),
        )
        runners = {
            name: StrategyRunner(name, *restore_engine(name, each, journal), services)
            for name, each in config.strategies.items()
        }
        venue.move(float(bars["close"][STORED_BARS - 1]))
        for name, runner in runners.items():
            runner.feed.received_at = 0
            runner.engine.decide_with(decider_for(runner.strategy.policy))
            service.publish(name, runner.snapshot())
        running = asyncio.create_task(service.run(venue))
        await settle()
        assert (service.ledger.states_of("pinned")[0].lots, alerts()) == (0.1, [])
        assert {(order.symbol, order.reduce_only) for order in venue.sent} == {("NZDUSD", True)}  # doubt holds no exit
        assert service.ledger.states_of("in_doubt")[0].orders.under_way
        for bar in bars[STORED_BARS:].tolist():
            for name in ("pinned", "locked", "halted")[: 3 if len(venue.sent) < 4 else 1]:
                runners[name].feed.receive(
                    runners[name].strategy.symbol, BarMessage(bar, True, None, point=None), False, bar[0] + 900
                )
                runners[name]._step()  # the others wait for a training, which fresh bars do not
                if len(venue.sent) < 4:
                    venue.now = bar[0] + 900
                    venue.move(bar[4], venue.markets[runners[name].strategy.symbol])
                    service.publish(name, runners[name].snapshot())
                    await settle()
        running.cancel()
        await asyncio.wait([running])
        assert_as_released(journal.trades("pinned"), "pinned")
    assert {order.symbol for order in venue.sent if not order.reduce_only} == {"EURUSD"}
    locked, halted = (service.ledger.states_of(name)[0].orders.skipped for name in ("locked", "halted"))
    assert (locked.startswith("locked until"), halted.startswith("halted until")) == (True, True)


def test_a_nan_that_an_own_policy_got_stored_costs_only_its_strategys_evidence(config):
    with closing(sqlite3.connect(config.state_dir / "journal.sqlite")) as db, db:
        db.execute("UPDATE strategies SET state = json_set(state, '$.account.realised', null) WHERE name = 'halted'")
    assert status(config)["strategies"]["pinned"]["gate"] == "open"
    with Journal(config.state_dir, write=True) as journal:
        apply_changes("halted", config.strategies["halted"], journal)
        assert (journal.engine_state("halted").lineage.model, list(journal.trades("halted"))) == (None, [])
