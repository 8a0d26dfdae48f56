"""Strategies fail alone, and no exit waits: the daemon in this process, on a simulated venue and a test's clock."""

import asyncio
from contextlib import asynccontextmanager, closing, nullcontext
from pathlib import Path

import pytest

from bot import logs
from bot.cli import control
from bot.config.load import load_config
from bot.errors import UserError
from bot.feeds.messages import bar_payload
from bot.service import daemon as daemon_module
from bot.service.check.run import check
from bot.service.control import offline
from bot.service.health import blockers
from bot.service.health.status import status
from bot.service.plugin_process import PluginProcess
from bot.service.start import restore_engine
from bot.store.backup import back_up
from bot.store.journal import Journal
from bot.store.lock import is_running
from bot.training.trainer import Trainer
from strategies import plugins
from strategies.market.bars import iso
from tests.bot.execution.simulated import LOT, SimulatedVenue
from tests.bot.service import scripted_policy
from tests.bot.service.scripted_policy import FLAT, KEEP, LONG
from tests.bot.service.test_live import keys, level_bars
from tests.clocks import FastClock
from tests.helpers import block_of, fast_strategy, trending, write_bars

MISBEHAVE = 66  # a volume
SCRIPT = Path(scripted_policy.__file__).read_text()
FAULTS = {
    "raises": ("1 / 0", "ZeroDivisionError"),
    "exits": ("raise SystemExit", "killed, or has crashed"),
    "hangs": ("while True: pass", "no answer in 15 s"),
    "nan": ('targets["lots"] = np.nan', "NaN or infinity"),
    "vast": ('targets["lots"] = 1e300', "million times"),
}


def misbehaving(how):
    return SCRIPT.replace(
        "        return targets", f"        if (said == {MISBEHAVE}).any():\n            {how}\n        return targets"
    )


class PatientClock(FastClock):
    """No policy runs out of time because the machine is slow: only when the test says that its time is up."""

    is_time_up = False

    @asynccontextmanager
    async def timeout(self, seconds):
        async def watch():
            while not (self.is_time_up and seconds < 16):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            limit.reschedule(0)

        is_long = seconds is not None and seconds >= 15
        async with super().timeout(None if is_long else seconds) as limit:
            watching = asyncio.create_task(watch()) if is_long else None
            try:
                yield
            finally:
                watching and watching.cancel()


class Rig:
    """`euro` is live and sound. Any other strategy trades a symbol of its own name."""

    def __init__(self, daemon_for, broker, folder, monkeypatch):
        self.broker, self.folder, self.venue = broker, folder, SimulatedVenue(("EURUSD", "GBPUSD"))
        self.clock = PatientClock(self.venue.now, speed=8)
        self.daemon = daemon_for({}, {"broker": {"kind": "oanda", "account": "1", "url": "http://127.0.0.1:9"}})
        write_bars(folder / "history.csv", level_bars(1.1, range(self.venue.now - 311, self.venue.now - 1)))
        self.last = self.venue.now - 2
        for module in (daemon_module, offline):
            monkeypatch.setattr(module, "open_venue", lambda *_: nullcontext(self.venue))
        monkeypatch.setattr(offline, "SYSTEM_CLOCK", self.clock)
        self.configure()

    def configure(self, source=None, **changes):
        strategies = {"euro": keys(history="history.csv")}
        if source:
            (self.folder / "own.py").write_text(source)
            strategies["cable"] = keys(history="history.csv", symbol="GBPUSD", policy="own.py") | changes
        self.daemon.configure(strategies)

    def ready(self, *names):
        self.daemon.until(lambda: all(self.daemon.status(name)["last_bar"] == iso(self.last) for name in names))
        self.daemon.until(lambda: self.daemon.metric("habibot_venue_connected"))

    def bars(self, age=0, **said):
        self.last += 1
        self.clock.time = self.venue.now = max(self.venue.now, self.last + 1 + age)
        for name, volume in said.items():
            payload = bar_payload(level_bars(1.1, [self.last], volume)[0].item())
            self.broker.publish(f"habibot/bars/{'EURUSD' if name == 'euro' else 'GBPUSD'}/1s", payload)

    def holds(self, euro, cable=0):
        wanted = [euro * LOT / 10, cable * LOT / 10]
        self.daemon.until(lambda: [market.ours for market in self.venue.markets.values()] == wanted)
        self.daemon.until(lambda: self.daemon.status()["real"]["position"] == euro / 10)

    def open_a_position(self):
        with self.daemon.running_on(self.clock):
            self.ready("euro")
            self.bars(euro=LONG)
            self.holds(1)


@pytest.fixture
def rig(daemon_for, broker, tmp_path, monkeypatch):
    return Rig(daemon_for, broker, tmp_path, monkeypatch)


@pytest.mark.parametrize("fault", ["hangs", "nan"])
def test_an_own_policy_stops_only_its_strategy_whose_real_position_is_closed(rig, fault, alerts):
    rig.configure(misbehaving(FAULTS[fault][0]))
    with rig.daemon.running_on(rig.clock):
        rig.ready("euro", "cable")
        rig.bars(euro=LONG, cable=LONG)
        rig.holds(1, 1)
        rig.bars(euro=FLAT, cable=MISBEHAVE)
        rig.daemon.until(lambda: rig.venue.market.ours == 0)
        assert fault != "hangs" or rig.venue.markets["GBPUSD"].ours  # the other's exit did not wait for it
        rig.clock.is_time_up = fault == "hangs"
        rig.holds(0, 0)
        rig.clock.is_time_up = False
        rig.bars(euro=LONG, cable=LONG)
        rig.holds(1, 0)
        assert FAULTS[fault][1] in rig.daemon.status("cable")["not_trading"]
        assert rig.daemon.metric("habibot_not_trading", strategy="cable", reason="failed") == 2
    assert [FAULTS[fault][1] in alert for alert in alerts()] == [True]
    assert back_up(rig.folder / "state", rig.folder / "backup") == 2


@pytest.mark.parametrize("fault", ["raises", "exits", "vast"])
async def test_its_process_turns_any_fault_into_an_error(tmp_path, fault):
    (tmp_path / "own.py").write_text(misbehaving(FAULTS[fault][0]))
    strategy, answered = fast_strategy(policy=str(tmp_path / "own.py")), asyncio.Event()
    block = block_of(strategy, level_bars(1.1, range(0, 900 * 101, 900), MISBEHAVE))
    tensors = {}
    with closing(PluginProcess(strategy.policy, answered.set, PatientClock())) as process:
        assert process.decide([(tensors, block)]) is None
        await answered.wait()
        with pytest.raises(Exception) as failure:  # noqa: PT011
            process.decide([(tensors, block)])
    assert FAULTS[fault][1] in repr(failure.value)


@pytest.mark.parametrize("hang", ["while True: pass", "import time; time.sleep(99)"])
def test_a_file_that_hangs_as_it_loads_breaks_only_its_strategy(rig, monkeypatch, hang):
    load_config(rig.daemon.config)  # the sound policy must not have to load within the limit
    monkeypatch.setattr(plugins, "_LOADING_LIMIT", 0.5)
    rig.configure(hang)
    assert list(load_config(rig.daemon.config, broken := {}).strategies) == ["euro"]
    assert "did not load in 0.5 s" in str(broken["cable"])


def test_after_an_outage_an_exit_waits_for_no_training_and_no_broken_neighbour(rig, monkeypatch, alerts):
    rig.open_a_position()

    async def never(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr(Trainer, "run", never)
    with Journal(rig.folder / "state", write=True) as journal:  # a training is due before the next bar
        engine, _ = restore_engine("euro", load_config(rig.daemon.config).strategies["euro"], journal)
        engine.retrain()
        journal.save_engine_state("euro", engine.state)
    rig.configure("import no_such_library")
    with rig.daemon.running_on(rig.clock):
        rig.bars(age=3600, euro=FLAT)
        rig.daemon.until(lambda: rig.daemon.status()["last_bar"] == iso(rig.last))
        rig.clock.time = rig.venue.now = rig.venue.now + 3  # no more old bars have come
        rig.holds(0)
    assert ["no_such_library" in alert for alert in alerts()] == [True]
    assert (
        "no_such_library"
        in status(load_config(rig.daemon.config, broken := {}), "cable", broken)["strategies"]["cable"]["not_trading"]
    )


def test_flatten_works_while_the_daemon_is_down_or_starting_and_status_says_what_it_waits_for(rig, monkeypatch, capsys):
    rig.open_a_position()
    rig.venue.down = {"account"}
    monkeypatch.setattr(offline, "retry", lambda call, *_, **__: call())
    monkeypatch.setattr(logs, "configure", lambda *_: None)
    with pytest.raises(UserError, match="paused, but not closed: account is down"):
        control.flatten(rig.daemon.config)
    rig.venue.down, held_while_loading = set(), []

    def loading(*args, **options):  # it runs the policies' files, which may take a minute each
        held_while_loading.append(rig.venue.market.ours)
        return load_config(*args, **options)

    monkeypatch.setattr(offline, "load_config", loading)
    control.flatten(rig.daemon.config)
    assert held_while_loading == [0]
    assert "euro: closed 0.1 lots of EURUSD" in capsys.readouterr().out
    assert (rig.venue.market.ours, rig.daemon.status()["paused"], rig.daemon.status()["real"]["position"]) == (
        0,
        True,
        0,
    )

    with rig.daemon.running_on(rig.clock):
        control.resume(rig.daemon.config)
        rig.bars(euro=KEEP)
        rig.ready("euro")
        with monkeypatch.context() as patch:
            patch.setattr(blockers, "is_stale", lambda *_: False)  # `status` reads the real clock
            assert "waits for its next entry" in rig.daemon.status()["not_trading"]
        rig.bars(euro=FLAT)
        rig.bars(euro=LONG)
        rig.holds(1)

    async def for_ever(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr(daemon_module, "start_runners", for_ever)
    with rig.daemon.running_on(rig.clock, connected=False):
        rig.daemon.until(lambda: is_running(rig.folder / "state"))
        control.flatten(rig.daemon.config)
        rig.holds(0)
        with pytest.raises(UserError, match="still starting"):
            control.retrain(rig.daemon.config)
    assert rig.daemon.status()["paused"]


def test_a_policy_that_looks_ahead_is_refused_by_check_and_earns_no_evidence_in_the_daemon(rig):
    peek = 'np.sign(np.roll(block.bars["close"], -1) - block.bars["close"])[-len(said) :] * block.market.lots'
    rig.configure(
        SCRIPT.replace(
            "        return targets",
            f'        targets["keep"], targets["lots"] = False, {peek}\n        return targets',
        )
    )
    bars = trending(310, timeframe=1, end=rig.last + 1)
    write_bars(rig.folder / "history.csv", bars)
    config = load_config(rig.daemon.config).model_copy(update={"broker": None})
    assert [each.subject for each in check(config) if each.verdict == "FIX" and "later bars" in each.detail] == [
        "cable: policy"
    ]
    with rig.daemon.running_on(rig.clock):
        rig.daemon.until(lambda: "later bars" in rig.daemon.status("cable")["not_trading"])
        assert (rig.daemon.status("cable")["trades"], rig.daemon.status("cable")["model"]) == (0, None)


def test_a_policy_that_does_not_load_stops_no_other_while_all_are_flat_and_can_be_paused(rig):
    rig.configure(SCRIPT)
    (rig.folder / "state").mkdir()
    with Journal(rig.folder / "state", write=True) as journal:
        journal.add_strategies(load_config(rig.daemon.config).strategies)
    rig.configure("import no_such_library")
    with rig.daemon.running_on(rig.clock), Journal(rig.folder / "state") as journal:
        for command in (control.pause, control.resume):
            command(rig.daemon.config)
            assert journal.strategy("cable").paused == (command is control.pause)
