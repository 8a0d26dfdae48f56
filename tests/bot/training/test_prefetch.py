from bot.engine.schedule import Schedule
from bot.engine.state import TrainingRun
from bot.engine.training import TrainingJob
from bot.training.backends import LocalBackend
from bot.training.prefetch import TrainingPrefetcher
from kernels.device import open_device
from strategies.policy import Failure
from strategies.portfolio.account_state import AccountState
from strategies.portfolio.panel import Panel
from tests.helpers import fast_strategy, market_of, trending


def test_a_study_of_the_very_bars_of_a_foreseen_training_is_still_a_study():
    strategy, bars = fast_strategy(), trending(800)
    panel, markets = Panel.single(strategy.symbol, bars), [market_of(strategy, bars)]
    ahead = TrainingPrefetcher(strategy, panel, markets, LocalBackend(open_device("cpu")))

    def outcome(reason, start, stop, serving=None, account=None):
        last_bar = int(bars["time"][stop - 1])
        attempt = TrainingRun(
            reason=reason, last_bar=last_bar, length=stop - start, held_out=0, handover=stop, account=account
        )
        return ahead.outcome(TrainingJob(strategy, markets, attempt, panel[start:stop], serving), 0)

    model = outcome("schedule", 0, 500)
    foreseen = next(Schedule(strategy).upcoming_windows(bars["time"], 500, 0))
    assert outcome("study", *foreseen, model, AccountState()) == Failure("this policy cannot be fine-tuned")
