"""Runs the trials that have no result yet, on this machine's cores or on their cluster."""

import json
import os
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from loky import cpu_count
from platformdirs import user_cache_path

from bot.errors import UserError
from bot.research.sweep.grid import Trial
from bot.research.sweep.trial import run_trial
from bot.training.backends import device_for
from bot.training.dask_client import ClusterError, connected
from kernels.workers import as_completed


class ResultCache:
    """Keeps each finished trial in a small file, so that sweeps can be stopped at any moment and share a folder."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or user_cache_path("habibot") / "sweeps"
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder.is_dir() and os.access(self.folder, os.W_OK)):
            raise UserError(f"cannot keep results in {self.folder}; name a folder for them with --results")

    def get(self, cache_key: str) -> dict[str, Any] | None:
        try:
            figures: dict[str, Any] = json.loads((self.folder / f"{cache_key}.json").read_bytes())
        except (OSError, ValueError):  # a file that was cut short is not JSON
            return None
        return figures

    def put(self, cache_key: str, figures: dict[str, Any]) -> None:
        try:
            (self.folder / f"{cache_key}.json").write_text(json.dumps(figures), encoding="utf-8")
        except OSError as error:
            raise UserError(f"cannot keep results in {self.folder}: {error.strerror}") from None


def run_trials(
    trials: Sequence[Trial],
    results: ResultCache,
    jobs: int | None,
    notify: Callable[[str], None],
    progress: Callable[[int], None],
) -> dict[str, dict[str, Any]]:
    """Return the figures, or the `failure`, for each cache key. Failures are not cached, so the next sweep retries."""
    shared_by = Counter(trial.cache_key for trial in trials)
    found = {cache_key: figures for cache_key in shared_by if (figures := results.get(cache_key))}
    missing = list({trial.cache_key: trial for trial in trials if trial.cache_key not in found}.values())
    progress(done := sum(shared_by[cache_key] for cache_key in found))
    if found:
        notify(f"Reusing {done:,} of {len(trials):,} results from {results.folder}")
    if missing:
        with closing(_completed(missing, jobs, notify)) as outcomes:
            for index, outcome in outcomes:
                cache_key = missing[index].cache_key
                if isinstance(outcome, Exception):
                    found[cache_key] = {"failure": _format_error(outcome)}
                else:
                    results.put(cache_key, outcome)
                    found[cache_key] = outcome
                progress(done := done + shared_by[cache_key])
    return found


def _completed(
    trials: Sequence[Trial], jobs: int | None, notify: Callable[[str], None]
) -> Generator[tuple[int, dict[str, Any] | Exception]]:
    works = [partial(run_trial, trial) for trial in trials]
    if (cluster := trials[0].strategy.training.cluster) is None:
        if on_gpu := [trial for trial in trials if trial.strategy.training.device == "cuda" and not trial.frozen]:
            device_for(on_gpu[0].strategy)  # if there is no GPU, say so once
        notify(f"Running {len(trials):,} backtests on {(jobs := jobs or cpu_count())} of this machine's cores")
        yield from as_completed(works, jobs)
        return
    try:
        with connected(cluster) as connection:
            notify(f"Running {len(trials):,} backtests on {connection.workers} of the workers at {cluster.address}")
            yield from connection.completed(works)
    except ClusterError as error:
        raise UserError(
            f"cannot use the cluster at {cluster.address}: {error}. Finished backtests are kept; "
            "run the sweep again to go on. To go on here, give --set training.cluster=null and no --cluster"
        ) from None


def _format_error(error: Exception) -> str:
    return " ".join((str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}").split())
