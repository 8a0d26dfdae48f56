"""What a virtual account holds. It imports no numba, so that `status` can read it."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from kernels.arrays import Records
from kernels.records import CUTS, POSITION, TARGET
from strategies.stored import Stored


class RecordModel(Stored):
    """State that the journal stores as JSON and a kernel takes as a record, with the same fields in the same order."""

    dtype: ClassVar[np.dtype[np.void]]

    def record(self) -> Records:
        return np.array([tuple(vars(self).values())], self.dtype)

    @classmethod
    def of(cls, record: np.void) -> Self:
        return cls(**dict(zip(cls.__pydantic_fields__, record.item(), strict=True)))

    @classmethod
    def records(cls, states: Iterable[Self]) -> Records:
        return np.array([tuple(vars(state).values()) for state in states], cls.dtype)

    @classmethod
    def fields_of(cls, records: Records) -> list[dict[str, Any]]:
        return [dict(zip(cls.__pydantic_fields__, values, strict=True)) for values in records.tolist()]


class PositionState(RecordModel):
    dtype = POSITION

    lots: float = 0
    time: int = 0
    price: float = 0
    nights: float = 0
    stop: float = 0
    take: float = 0
    swap: float = 0
    funding: float = 0


class CutsState(RecordModel):
    dtype = CUTS

    lots: float = 0
    largest: float = 0
    open_price: float = 0
    close_price: float = 0
    profit: float = 0


class TargetState(RecordModel):
    dtype = TARGET

    keep: bool = False
    lots: float = 0
    stop: float = 0
    take: float = 0


class AccountState(Stored):
    position: PositionState = Field(default_factory=PositionState)
    target: TargetState = Field(default_factory=TargetState)  # decided on the last bar, to be filled on the next
    cuts: CutsState = Field(default_factory=CutsState)
    size: float = 0  # of a full position at the default size, fixed when it opened
    realised: float = 0
    unrealised: float = 0
    trades: int = 0

    @property
    def profit(self) -> float:
        return self.realised + self.unrealised

    @property
    def intended_lots(self) -> float:
        """The position from the next bar's open on."""
        return self.position.lots if self.target.keep else self.target.lots
