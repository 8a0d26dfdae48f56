"""Models the parts of OANDA's replies that we read. Its description requires no field, so most have a default."""

import time
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    OnErrorOmit,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticUseDefault

from bot.venues.venue import ZERO

READ_TYPES = {
    *("MARKET_ORDER", "MARKET_ORDER_REJECT", "ORDER_FILL", "ORDER_CANCEL"),
    *("DAILY_FINANCING", "DIVIDEND_ADJUSTMENT", "TRADE_CLIENT_EXTENSIONS_MODIFY"),
}


def _or_default(value: object, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise PydanticUseDefault from None


def _oandas_name(field: str) -> str:
    return to_camel(field).replace("Id", "ID")


_MOMENT = TypeAdapter(datetime)
Value = TypeVar("Value")
Dispensable = Annotated[Value, WrapValidator(_or_default)]  # if it cannot be read, it counts as absent
Time = Annotated[float, BeforeValidator(lambda text: _MOMENT.validate_python(text).timestamp())]
Amount = Annotated[Decimal, Field(gt=-(10**18), lt=10**18)]  # the books must be able to hold it as a float
Name = Annotated[str, Field(pattern=r"^\w+$")]  # it goes into paths


class OandaModel(BaseModel):
    model_config = ConfigDict(alias_generator=_oandas_name, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        return {name: each for name, each in fields.items() if each is not None} if isinstance(fields, dict) else fields


class AccountSummary(OandaModel):
    currency: str
    equity: float = Field(validation_alias=AliasChoices("NAV", "balance"))
    margin_used: float = 0
    margin_rate: float = 0
    hedging_enabled: bool = False
    guaranteed_stop_loss_order_mode: str = ""


class SummaryReply(OandaModel):
    account: AccountSummary


class AccountProperties(OandaModel):
    id: str = ""
    mt4_account_id: int | None = None


class Accounts(OandaModel):
    accounts: list[AccountProperties] = []


class Commission(OandaModel):
    """So much of the account's currency for so many units."""

    commission: float = Field(ge=0)
    units_traded: float = Field(1, gt=0)


class Financing(OandaModel):
    """Shares of the value a year, which a position earns."""

    long_rate: float
    short_rate: float


class InstrumentDetails(OandaModel):
    name: Name
    type: str = ""
    display_precision: Dispensable[int | None] = None
    commission: Dispensable[Commission | None] = None
    financing: Dispensable[Financing | None] = None
    trade_units_precision: Dispensable[int] = 0
    minimum_trade_size: Dispensable[Amount] = ZERO
    maximum_order_units: Dispensable[Amount] = ZERO
    maximum_position_size: Dispensable[Amount] = ZERO  # 0 for no limit
    margin_rate: Dispensable[float] = 0
    guaranteed_stop_loss_order_mode: str = ""


class Instruments(OandaModel):
    instruments: list[OnErrorOmit[InstrumentDetails]]


class PastPosition(OandaModel):
    instrument: Name


class PastPositions(OandaModel):
    """Every instrument that the account has ever held."""

    positions: list[OnErrorOmit[PastPosition]] = []


class Opening(OandaModel):
    open: float = Field(alias="o")


class CandlePrices(Opening):
    high: float = Field(alias="h")
    low: float = Field(alias="l")
    close: float = Field(alias="c")


class Candlestick(OandaModel):
    time: Time
    complete: bool = True
    volume: float = 0
    bid: Dispensable[CandlePrices | None] = Field(None, validation_alias=AliasChoices("bid", "mid"))
    ask: Dispensable[Opening | None] = None


class Candlesticks(OandaModel):
    candles: list[Candlestick] = []


class Level(OandaModel):
    price: Amount


class ConversionFactors(OandaModel):
    currency: str = ""
    loss: float = Field(0, validation_alias=AliasChoices("accountLoss", "negativeUnits", "positionValue"))


class Price(OandaModel):
    instrument: str | None = None
    time: Time = 0  # so that a price of unknown age serves no entry
    tradeable: bool = True
    status: str = "tradeable"
    bids: list[OnErrorOmit[Level]] = []
    asks: list[OnErrorOmit[Level]] = []
    closeout_bid: float = 0
    closeout_ask: float = 0
    quote_home_conversion_factors: ConversionFactors = ConversionFactors()


class Pricing(OandaModel):
    prices: list[OnErrorOmit[Price]]
    home_conversions: list[OnErrorOmit[ConversionFactors]] = []


class ClientExtensions(OandaModel):
    id: str = ""
    tag: str = ""


class OpenTrade(OandaModel):
    """A trade of anyone's. What we need of it is checked where it is known to concern us."""

    id: int = 0
    instrument: str = ""
    price: float = 0
    current_units: Amount = ZERO
    client_extensions: ClientExtensions = ClientExtensions()
    stop_loss_order: Dispensable[Level | None] = None
    take_profit_order: Dispensable[Level | None] = None


class OpenTrades(OandaModel):
    trades: list[OpenTrade] = []
    last_transaction_id: int | None = None


class LastTransaction(OandaModel):
    last_transaction_id: int = Field(
        validation_alias=AliasChoices("lastTransactionID", AliasPath("account", "lastTransactionID"))
    )


class TradeChange(OandaModel):
    """What a transaction did to one trade."""

    trade_id: int = 0
    units: Amount = ZERO
    price: float | None = None
    profit: float | None = Field(None, alias="realizedPL")
    credit: float | None = Field(None, validation_alias=AliasChoices("financing", "dividendAdjustment"))


class Credit(OandaModel):
    """Financing or a dividend on one instrument."""

    instrument: str = ""
    credit: float = Field(0, validation_alias=AliasChoices("financing", "dividendAdjustment"))
    credited: list[TradeChange] = Field(
        [], validation_alias=AliasChoices("openTradeFinancings", "openTradeDividendAdjustments")
    )


class Transaction(Credit):
    id: int
    time: Time = Field(default_factory=time.time)
    type: str = ""
    reason: str = Field("", validation_alias=AliasChoices("rejectReason", "reason"))
    order_id: int = 0
    client_order_id: str = ""
    client_extensions: ClientExtensions = ClientExtensions()
    units: Amount = ZERO
    price: float = Field(0, validation_alias=AliasChoices("fullVWAP", "price"))
    pl: float | None = None
    commission: float = 0
    guaranteed_execution_fee: float = 0
    trade_opened: TradeChange | None = None
    trade_reduced: TradeChange | None = None
    trades_closed: list[TradeChange] = []
    trade_to_close: Dispensable[int] = Field(0, validation_alias=AliasPath("tradeClose", "tradeID"))
    trade_id: int = 0
    trade_client_extensions_modify: ClientExtensions = ClientExtensions()
    position_financings: list[Credit] = []

    @model_validator(mode="before")
    @classmethod
    def _only_the_id_of_others(cls, fields: Any) -> Any:
        """Drop the fields of a type that we do not read, where the same names may mean something else."""
        if isinstance(fields, dict) and (kind := fields.get("type")) and str(kind) not in READ_TYPES:
            return {"id": fields.get("id"), "type": kind}
        return fields


class Transactions(OandaModel):
    transactions: list[Transaction] = []
    last_transaction_id: int | None = None


class OrderOutcome(OandaModel):
    order_create_transaction: Dispensable[Transaction | None] = None
    order_fill_transaction: Transaction | None = None
    order_cancel_transaction: Transaction | None = None


class Replacement(OandaModel):
    stop_loss_order_created_cancel_transaction: Transaction | None = None
    take_profit_order_created_cancel_transaction: Transaction | None = None


_REJECTS = "orderRejectTransaction", "stopLossOrderRejectTransaction", "takeProfitOrderRejectTransaction"


class ErrorReply(OandaModel):
    code: str = Field(
        "", validation_alias=AliasChoices(*(AliasPath(name, "rejectReason") for name in _REJECTS), "errorCode")
    )
    error_message: str = ""
