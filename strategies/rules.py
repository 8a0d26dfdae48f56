"""Makes a policy of a plain function, `rule(bars, ...)`, which gives a position for each bar and learns nothing."""

import inspect
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AliasChoices, Field, PositiveFloat, create_model

from kernels.arrays import Floats, Records
from kernels.records import TARGET
from strategies.features.rows import Features, Span
from strategies.market.bars import Bars
from strategies.policy import STOP_PERIOD, Block, Policy, PolicySettings, Tensors
from strategies.portfolio.account_state import PositionState

Rule = Callable[..., Any]
_Value = Annotated[int | float | str, Field(union_mode="left_to_right")]  # so that "5" is a number
_POSITION = "position"
_RENAMED = "rule_"  # before a parameter such as `lookback`, which the settings have a property of
_CHECKED = 3  # rows of a long block


class RuleError(ValueError):
    """A rule gave something that is no position."""


class RuleSettings(PolicySettings):
    function: ClassVar[Rule]

    kind: str = "rule"
    features: Features = ("candle",)  # type: ignore[assignment]
    bars: Span = 1
    history: int | None = Field(None, gt=STOP_PERIOD, le=100_000)
    further_columns: tuple[str, ...] = ()
    stop_atr: PositiveFloat | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        keys = (key for key in type(self).model_fields if key not in RuleSettings.model_fields)
        return {key.removeprefix(_RENAMED): getattr(self, key) for key in keys}

    @property
    def memory(self) -> int:
        """By default ten times the largest period, at which even an exponential mean has forgotten its start."""
        values = chain.from_iterable(
            each if isinstance(each, list | tuple) else [each] for each in self.arguments.values()
        )
        periods = [value for value in values if type(value) is int and value <= 10_000]
        return max(self.history or 10 * max([100, *periods]), self.lookback)

    @property
    def learns(self) -> bool:
        return False

    @property
    def names_lots(self) -> bool:
        return False

    @property
    def reads_account(self) -> bool:
        return _POSITION in inspect.signature(type(self).function).parameters

    @property
    def columns(self) -> tuple[str, ...]:
        return self.further_columns

    @property
    def has_stop(self) -> bool:
        return self.stop_atr is not None

    def build(self) -> Policy:
        return RulePolicy(self)


def rule_schema(function: Rule, kind: str) -> type[RuleSettings]:
    """Return the settings of a rule. Its parameters after the first become keys."""
    parameters = [
        each
        for each in list(inspect.signature(function).parameters.values())[1:]
        if each.name != _POSITION and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if taken := [each.name for each in parameters if each.name in RuleSettings.model_fields]:
        raise ValueError(f"a rule's parameter cannot be called {taken[0]}; rename it")
    fields: dict[str, Any] = {}
    for each in parameters:
        key = _RENAMED * hasattr(RuleSettings, each.name) + each.name
        default = ... if each.default is each.empty else each.default
        fields[key] = _type_of(each), Field(default, validation_alias=AliasChoices(each.name, key))
    schema = create_model("RuleSettings", __base__=RuleSettings, kind=(str, kind), **fields)
    schema.function = function
    return schema


def _type_of(parameter: inspect.Parameter) -> Any:
    """Return a parameter's type, by which the text of a config is read. A number may be whole or not."""
    if parameter.annotation is not parameter.empty and not isinstance(parameter.annotation, str):
        return parameter.annotation
    kind = type(parameter.default)
    if kind in (list, tuple):
        return tuple[_Value, ...]
    return kind if kind in (bool, str, float) else int | float if kind is int else _Value | None


class RulePolicy(Policy):
    def __init__(self, settings: RuleSettings) -> None:
        self._settings = settings

    def targets(self, tensors: Tensors, block: Block) -> Records:
        settings, market, count = self._settings, block.market, len(block.rows)
        given = {_POSITION: _position_at_close(block)} if settings.reads_account else {}
        shares = self._shares(block.bars, count, given)
        if not given and count > 1:  # a lone row is the check for look-ahead, which picks the closest calls
            self._refuse_long_memory(block.bars, count)
        targets = np.zeros(count, TARGET)
        targets["keep"], targets["lots"] = np.isnan(shares), np.nan_to_num(shares) * market.lots
        if market.terms.lots:
            step = market.terms.contract.lot_step
            targets["lots"] = (np.rint(targets["lots"] / step) * step).round(12)
        if settings.stop_atr:
            targets["stop"] = settings.stop_atr * block.usual_move(STOP_PERIOD)
        return targets

    def _shares(self, bars: Bars, count: int, given: dict[str, PositionState]) -> Floats:
        import pandas as pd

        index = pd.to_datetime(bars["time"], unit="s", utc=True).rename("time")
        frame = pd.DataFrame({name: bars[name] for name in (bars.dtype.names or ())[1:]}, index)
        try:
            found = type(self._settings).function(frame, **given, **self._settings.arguments)
        except Exception as error:
            error.add_note(f"The rule was given {len(bars):,} bars, with the columns {', '.join(frame.columns)}.")
            raise
        if given and np.ndim(found) == 0:
            found = np.full(len(bars), np.nan if found is None else found)
        if np.shape(found) != bars.shape:
            raise RuleError(
                f"must return a position for each of its bars, here {len(bars):,}; use NaN where it has none"
            )
        values = pd.Series(found).iloc[-count:]
        shares: Floats = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
        if (values.notna() & ~(np.abs(shares) <= 1 + 1e-9)).any():
            raise RuleError("must return positions from -1 to 1; `lots` or `sizing` say how large those are")
        return shares

    def _refuse_long_memory(self, bars: Bars, count: int) -> None:
        """Decide some rows again on only the bars that the daemon would keep."""
        memory = self._settings.memory
        spare = min(count, len(bars) - memory)
        for back in np.unique(np.linspace(0, spare - 1, _CHECKED, dtype=int)).tolist() if spare > 0 else ():
            known = bars[: len(bars) - back]
            if not np.allclose(
                self._shares(known, 1, {}), self._shares(known[-memory:], 1, {}), atol=1e-3, equal_nan=True
            ):
                raise RuleError(
                    f"depends on more than its last {memory:,} bars, so it would trade otherwise on live bars; "
                    "raise policy.history, or give NaN to keep a position in place of carrying it forward"
                )


def _position_at_close(block: Block) -> PositionState:
    """Return the position after the block's first bar, in which the last decision was filled. Its lots are a share."""
    from strategies.portfolio.account import simulate

    account, bars = block.account.model_copy(), block.bars[-len(block.rows) - 1 :][:2]
    simulate(account, block.market, bars[1:], int(bars["time"][0]), np.zeros(1, TARGET))
    return account.position.model_copy(update={"lots": account.position.lots / block.market.lots})
