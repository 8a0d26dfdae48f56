"""Says what a failed request means: whether anything can have been done, and whether the user must act."""

import re
from typing import Any, Literal, NamedTuple

from bot.errors import UserError
from bot.venues.venue import VenueError

try:
    import ccxt.async_support as ccxt
except ImportError:
    raise UserError('crypto exchanges need the ccxt library; in a clone, run: pip install ".[ccxt]"') from None

__all__ = ["AccessError", "CodedError", "Reply", "RequestError", "ccxt", "explain", "read_reply"]

Outcome = Literal["refused", "unread", "unknown"]
"""`refused` was judged and not done. `unread` was turned away, and may succeed later. `unknown` may have been done."""


class CodedError(Exception):
    def __init__(self, message: str, code: str | None, outcome: Outcome) -> None:
        super().__init__(message)
        self.code, self.outcome = code, outcome  # the code is the exchange's own, if it answered with one


class RequestError(CodedError, VenueError): ...


class AccessError(CodedError, UserError):
    """The exchange refuses the login, or does not serve this place or account."""


class Reply(NamedTuple):
    status: int = 0  # HTTP's; 0 without a reply
    code: str | None = None
    words: str = ""
    is_verdict: bool = False  # its form shows that it judges the very order or stop that was sent


class _Codes(NamedTuple):
    """An exchange's codes for which ccxt's tables have no class, or a misleading one."""

    unknown: str = ""
    unread: str = ""
    login: str = ""
    blocked: str = ""


_CODES = {
    "bybit": _Codes(
        unknown="10000 10014 10016 40004 110008 110010 110030 110072 110079",  # timeouts, and orders that it has seen
        unread="-1 429 10429 110063",
        blocked="10009 10024",
    ),
    "okx": _Codes(
        unknown="50001 50004 50026 50042 50071 51011 51016 51054 51065 51149",
        unread="50013 50017 50018 50019 50020 50021 50022 50023 50036 50037 51028 51029 51030",
        login="50035 50100 50119 50121",
        blocked="50051 50052 51155",
    ),
}
_DOUBT = re.compile(
    r"time.?d?.?out|duplicat|already exist|internal|(server|system|unknown|service) error", re.IGNORECASE
)
_REFUSED = ccxt.InvalidOrder, ccxt.InsufficientFunds, ccxt.BadRequest, ccxt.OperationRejected, ccxt.AccountNotEnabled
_UNREAD = ccxt.RateLimitExceeded, ccxt.DDoSProtection, ccxt.InvalidNonce
_REGIONAL = "a key from a regional site needs that site's `broker.host`"


def read_reply(status: int, body: Any) -> Reply:
    """Find a reply's code and message, as Bybit and OKX write them. OKX's `sCode` is the result wherever it stands."""
    match body:
        case {"retCode": code}:
            is_verdict = bool(re.fullmatch(r"(110|30)\d{3}", str(code)))  # the families of order checks
            return Reply(status, str(code), str(body.get("retMsg") or ""), is_verdict)
        case {"data": [{"sCode": code} as result, *_]} if code not in ("", None):
            return Reply(status, str(code).partition("_")[0], str(result.get("sMsg") or ""), is_verdict=True)
        case {"code": code, "msg": words}:
            return Reply(status, str(code), str(words or ""))
    return Reply(status)


def explain(exchange: str, error: Exception, reply: Reply, secrets: list[str]) -> CodedError:
    """Turn an exception from ccxt into ours, which keeps the exchange's words and none of our secrets."""
    codes, code = _CODES.get(exchange, _Codes()), reply.code
    what = f"code {code}" if code else f"HTTP {reply.status}" if reply.status else type(error).__name__
    words = reply.words or ("" if secrets else str(error))  # ccxt's text may quote the request
    for each in secrets:
        words = words.replace(each, "***")
    words = " ".join(words.split())[:300]

    if reply.status == 403 and "too frequent" in str(error):
        return RequestError(f"{exchange} bans this address for ten minutes, for too many requests", code, "unread")
    is_forbidden = reply.status == 451 or (reply.status == 403 and not code)
    if is_forbidden or code in codes.blocked.split() or isinstance(error, ccxt.RestrictedLocation):
        said = f"{what}: {words}" if code and words else what
        others = " or ".join(each for each in ("okx", "krakenfutures") if each != exchange)
        return AccessError(
            f"{exchange} does not serve this country, address or account ({said}). Set `broker.exchange` to one that "
            f"does, such as {others} for bars, or `broker.host` to your region's host; see docs/crypto.md",
            code,
            "unread",
        )
    if isinstance(error, ccxt.AuthenticationError) or code in codes.login.split():
        fix = "choose an exchange whose bars are public"
        if secrets:
            fix = f"check the key, its secret, permissions and allowed addresses, and `demo`; {_REGIONAL}"
        quotes_the_login = "sign" in words.lower() or "***" in words
        said = f"{what}: {words}" if reply.words and not quotes_the_login else what
        return AccessError(f"{exchange} refuses the login ({said}); {fix}", code, "unread")
    if isinstance(error, ccxt.InvalidNonce):
        words = "the request came too late, or this machine's clock is wrong"
    return RequestError(f"{exchange}: {words or 'no usable reply'} ({what})", code, _outcome(error, reply, codes))


def _outcome(error: Exception, reply: Reply, codes: _Codes) -> Outcome:
    if reply.status >= 500 or reply.code in codes.unknown.split() or _DOUBT.search(reply.words):
        return "unknown"
    if reply.status == 429 or reply.code in codes.unread.split() or isinstance(error, _UNREAD):
        return "unread"
    return "refused" if reply.is_verdict or isinstance(error, _REFUSED) else "unknown"
