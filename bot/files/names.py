"""Recognises the names of columns and months, ignoring case, accents, spaces and punctuation."""

# ruff: noqa: RUF001
import re
import unicodedata
from itertools import filterfalse

PRICES = ("open", "high", "low", "close")
DAY_PARTS, CLOCK_PARTS = ("year", "month", "date"), ("time", "minute", "second")

# Where a file has two columns for one role, the name that comes first here wins.
_ROLES = {
    "open": """open o opening first abertura apertura ouverture ouv eröffnung eroeffnung eröffnungskurs erster
        otwarcie açılış pembukaan öppen открытие откр 开盘 开盘价 開盤 開盤價 始値 시가 mởcửa""",
    "high": """high h highest max maximum máxima máximo massimo haut plushaut hoch höchstkurs tageshoch hoog hoogste
        najwyższy maks yüksek tertinggi högst максимум макс 最高 最高价 最高價 高 高値 고가 cao""",
    "low": """low l lowest min minimum mínima mínimo bas plusbas tief tiefstkurs tagestief laag laagste najniższy
        düşük terendah lägst минимум мин 最低 最低价 最低價 低 安値 저가 thấp""",
    "close": """close c closing closelast fechamento cierre chiusura clôture fermeture schluss schlusskurs slot
        zamknięcie kapanış penutupan закрытие закр 收盘 收盘价 收盤 收盤價 终值 終値 종가 đóngcửa last ltp último
        dernier zuletzt letzter laatste ostatnio şimdi son terakhir senaste lầncuối settle price цена""",
    "adj close": "adjclose adjustedclose adjusted 調整後終値 수정종가",
    "volume": """tickvol tickvolume tickqty volume vol v realvolume basevolume volumefrom totalvolume volumen volumi
        volym wolumen hacim hac stück объём 成交量 交易量 出来高 거래량 kl sharestraded quantity qty ticks""",
    "spread": "spread spreadpoints спред",
    "date": """date day d tradedate data datum fecha dia jour tag tarih tanggal ngày дата 日期 交易日期 日付 年月日 날짜
        일자""",
    "time": """opentime timeopen starttime begin start timeperiodstart time datetime timestamp t ts unix epoch
        localtime gmttime utctime hour hora heure ora zeit uhrzeit zeitstempel tijd czas godzina saat время 时间
        時間 時刻 日時 시간""",
    "close time": "closetime timeclose endtime end timeperiodend",
    "ticker": "ticker tickers symbol symbols instrument pair secid code tscode símbolo тикер 代码 股票代码",
    "zone": "timezone tz",
    "closed": "closed complete isclosed confirm",
}
# Where each part of the time has its own column. The day and the hour take the roles of the date and the time.
_PARTS = {
    "year": "year yyyy yr jahr année año ano anno rok год 年 년",
    "month": "month mm monat mois mes mese miesiąc месяц 月 월",
    "date": "day dd tag jour dia giorno dzień день 日 일",
    "time": "hour hh stunde heure hora ora godzina час 时 時 시",
    "minute": "minute minuto minuta минута 分 분",
    "second": "second sec sekunde seconde segundo secondo sekunda секунда 秒 초",
}
_FILLERS = "price prices px preço precio prix prezzo kurs cours цена de di bid"
# A name with one of these is about something else: Open Interest, Prev Close, 52 Week High, Quote Volume.
_OTHERS = "interest int prev previous pre change chg pct percent week wk ma sma ema avg quote taker buy sell factor"
_ADJUSTED = "adj adjusted ajustado ajusté ajustée bereinigt bereinigter"
_PREFIX_OR_SUFFIX = r"^(bid|ask|adj(?:usted)?)|(bid|ask|price|(?<!un)adj)$"

_MONTHS = (
    "jan ene gen sty oca янв",
    "feb fév lut şub фев",
    "mar mär mrz mrt maa мар",
    "apr avr abr kwi nis апр",
    "may mai mag mei maj май мая",
    "jun juin giu cze haz июн",
    "jul juil lug lip tem июл",
    "aug aoû ago sie ağu авг",
    "sep set wrz eyl сен",
    "oct okt out ott paź eki окт",
    "nov lis kas ноя",
    "dec dez dic gru ara дек",
)


def words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    bare = "".join(filterfalse(unicodedata.combining, unicodedata.normalize("NFKD", spaced.casefold())))
    return re.findall(r"[^\W\d_]+", bare.replace("ı", "i"))


def folded(name: str) -> str:
    """Return a name's letters and digits, by which BRK.B and brk-b are the same."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


_NAMES = {name: (role, rank) for role, names in _ROLES.items() for rank, name in enumerate(words(names))}
_PART_OF = {name: part for part, names in _PARTS.items() for name in words(names)}
_MONTH_OF = {name: month for month, names in enumerate(_MONTHS, 1) for name in words(names)}
_FILLER, _OTHER, _ADJ = (set(words(names)) for names in (_FILLERS, _OTHERS, _ADJUSTED))
_OF_SPREADS = {"pct", "percent", "avg", "quote"}  # these leave a spread a spread
_LOOSE = 100  # added to the rank of a name that is only part of a header


def role_of(header: str) -> tuple[str, int] | None:
    """Return what a column with this header holds, and a rank: of two for one role, the lower is the likelier."""
    whole = words(header)
    if "".join(whole) in _NAMES:
        return _NAMES["".join(whole)]
    parts = [part for word in whole for part in re.split(_PREFIX_OR_SUFFIX, word) if part]
    parts = [part for part in parts if part not in _FILLER]
    if "".join(parts) in _NAMES:
        return _NAMES["".join(parts)]
    if _ADJ & set(parts) and (rest := role_of(" ".join(part for part in parts if part not in _ADJ))):
        return (f"adj {rest[0]}", rest[1]) if rest[0] in (*PRICES, "volume") else None
    short = len(parts) == 2 and parts[0] in ("ask", "mid")  # single letters count only as in `ask.o`
    found = [_NAMES[part] for part in parts if part in _NAMES and (len(part) > 1 or short or not part.isascii())]
    if not found or _OTHER & set(parts) - (_OF_SPREADS if "spread" in parts else set()):
        return None
    if times := [named for named in found if named[0] in ("date", "time")]:  # as in Open Time (UTC)
        found = [("close time", 0)] if {"close", "close time"} & {role for role, _ in found} else times
    role, rank = min(found, key=lambda named: named[1])
    asked = {"ask", "offer"} & set(parts)
    if asked and role in PRICES:
        return f"ask {role}", rank
    return role, rank + _LOOSE * (2 if asked else 1)


def is_named(header: str, role: str) -> bool:
    return (role_of(header) or [None])[0] == role


def only_resembles(header: str) -> bool:
    """Tell whether a role's name is only part of this header, as in high_yield. Volumes and spreads add their unit."""
    role, rank = role_of(header) or ("", 0)
    return rank >= _LOOSE and role not in ("volume", "spread")


def part_of(header: str) -> str | None:
    return _PART_OF.get("".join(words(header)))


def month_of(word: str) -> int | None:
    return _MONTH_OF.get(word[:4]) or _MONTH_OF.get(word[:3])
