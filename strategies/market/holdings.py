"""What a virtual account holds. It imports no numba, so that `status` can read it."""

from pydantic import BaseModel, Field


class Position(BaseModel):
    lots: float = 0
    time: int = 0
    price: float = 0
    nights: float = 0
    stop: float = 0
    take: float = 0


class Target(BaseModel):
    keep: bool = False
    lots: float = 0
    stop: float = 0
    take: float = 0


class AccountState(BaseModel):
    position: Position = Field(default_factory=Position)
    target: Target = Field(default_factory=Target)  # decided on the last bar, to be filled on the next
    realised: float = 0
    unrealised: float = 0
    trades: int = 0
