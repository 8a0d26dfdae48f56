"""What runs in the trainer's process."""

from bot.config.schema import Strategy
from bot.devices import device_for
from bot.engine.training import Job, train
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.market.synthetic import synthetic_bars
from strategies.model import Model
from strategies.policy import FEWEST_ROWS, Failure


def run_job(job: Job) -> Model | Failure:
    return job.run(device_for(job.strategy))


def rehearsal_bars(strategy: Strategy) -> Bars:
    return synthetic_bars(strategy.policy.lookback + FEWEST_ROWS, timeframe=60, end=10**9)


def rehearse(strategy: Strategy) -> tuple[str, Model | Failure]:
    """Open the device and train once on invented bars, so that the first real training finds its kernels compiled."""
    bars, strategy = rehearsal_bars(strategy), strategy.model_copy(update={"hours": None})
    device = device_for(strategy)
    return device.description, next(train(strategy, Market.observe(strategy, bars), bars, [(0, len(bars))], device))
