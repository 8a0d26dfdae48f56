import bz2
import gzip
import io
import json
import lzma
import zipfile
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

from bot.errors import UserError
from bot.files import delimited, read_bars, unpack, write_bars
from bot.service.history import read_history
from bot.store.identity import Identity
from strategies.market.bars import COLUMNS, min_gap, validity_rules
from tests.bot.files.exports import BARS, HEADER, assert_same, clean, flat, read, refusal, rows
from tests.helpers import at, fast_strategy, shared

PRICES = COLUMNS[1:5]
ISO = "{t:%Y-%m-%d %H:%M}"
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def test_real_exports_read_as_labelled():
    for name, expected in json.loads(shared("formats/expected.json").read_text(encoding="utf-8")).items():
        path = shared(f"formats/{name}")
        if name == "fxcm_bid_ask.csv":
            with pytest.raises(UserError, match=r"line 2: open or close lies outside.*9 of 300.*--widen"):
                read_bars(path)
            continue
        bars = read_bars(path).bars
        assert len(bars) == expected["bars"], name
        for bar, wanted in ((bars[0], expected["oldest"]), (bars[-1], expected["newest"])):
            assert bar.tolist()[:5] == (at(wanted["time"]), *(wanted[price] for price in PRICES)), name


@pytest.mark.parametrize(
    "time",
    [
        "{t:%Y-%m-%dT%H:%M:%SZ}",
        "{t:%Y-%m-%dT%H:%M:%S}.000000000+00:00",
        "{t:%Y.%m.%d,%H:%M}",
        "{t:%Y%m%d %H%M%S}",
        "{t:%Y%m%d %H%M}",
        "{t:%Y%m%dT%H%M%SZ}",
        "{t:%Y%m%d%H%M}",
        "{t:%Y%m%d,%H%M%S}",
        "{t:%y%m%d},{t.hour}0000",
        "{t:%Y%m%d},{t.hour}00",
        "{t:%d.%m.%Y %H:%M:%S}.000 GMT+0000",
        "{t:%d.%m.%y %H.%M}",
        "{t.month}/{t.day}/{t.year} {t.hour}:00",
        "{t:%m/%d/%Y %I:%M:%S %p}",
        "{t:%m/%d/%Y,%I:%M %p}",
        "{t:%Y-%m-%d %I-%p}",
        '"{t:%b %d, %Y, %I %p}"',
        "{t:%d-%b-%y %H:%M}",
        "{t:%a %b %d %Y %H:%M:%S} GMT+0000 (Coordinated Universal Time)",
        "{t.day} de marzo de {t.year} {t:%H:%M}",
        "{t.year}年{t.month}月{t.day}日 {t:%H:%M}",
        "{s}",
        "{s}.0",
        "{s}000",
        "{s}000000",
        "{s}000000000",
    ],
)
def test_times_as_programs_write_them(tmp_path, time):
    assert_same(read(tmp_path, rows(time + ",{o},{h},{l},{c},{v}")).bars)


def test_spreadsheet_serials_and_epochs_that_change_their_unit(tmp_path):
    rest = rows("{o},{h},{l},{c},{v}")
    for times in (
        [f"{second / 86400 + 25569:.6f}" for second in BARS["time"]],
        [*rows("{s}000")[:9], *rows("{s}000000")[9:]],
    ):
        assert_same(read(tmp_path, map(",".join, zip(times, rest, strict=True))).bars)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<VOL>\t<TICKVOL>", "{t:%F\t%T}\t{o}\t{h}\t{l}\t{c}\t0\t{v}"),
        ("Дата;Время;Откр.;Макс.;Мин.;Закрытие;Объем", "{t:%d.%m.%Y;%H:%M};{o};{h};{l};{c};{v}"),
        ("日期|开盘|收盘|最高|最低|成交量", ISO + "|{o}|{c}|{h}|{l}|{v}"),
        ("Tarih,Şimdi,Açılış,Yüksek,Düşük,Hac.", ISO + ",{c},{o},{h},{l},{v}"),  # noqa: RUF001
        ("Date  Time  Open High Low Close Volume", " {t:%F  %T}   {o} {h} {l} {c} {v} "),
        ("Date,Adj Close,Prev Close,Close,High,Low,Open,Open Interest,Volume", ISO + ",9,9,{c},{h},{l},{o},9,{v}"),
        (",X.Open,X.High,X.Low,X.Close,X.Volume,X.Adjusted", ISO + ",{o},{h},{l},{c},{v},9"),
        ("Date, Close/Last, Volume, Open, High, Low", ISO + ", ${c}, {v}, ${o}, ${h}, ${l}"),
        ("Close time,Open time,OpenPrice,HighPrice,LowPrice,ClosePrice,Vol", "{s}999,{s},{o},{h},{l},{c},{v}"),
        ("Date,Time,O,H,L,C,V", "{t:%F} 0:00,{t:%T},{o},{h},{l},{c},{v}"),
        ("sep=;\nExported;2024-03-15\n\nTime;Open;High;Low;Close;Volume\n;$;$;$;$;", ISO + ";{o};{h};{l};{c};{v}"),
        ('"Time,Open,High,Low,Close,Volume"', '"' + ISO + ',{o},{h},{l},{c},""{v:,.0f}"""'),
        ("Open,High,Low,Close,Volume", ISO + ",{o},{h},{l},{c},{v}"),
        ("Open High Low Close Volume", ISO + " {o} {h} {l} {c} {v}"),
        ("T,t,o,c,h,l,v", "{s}999,{s}000,{o},{c},{h},{l},{v}"),
        ("0,1,2,3,4,5", "{s},{o},{h},{l},{c},{v}"),
        ("EURUSD hourly", "EURUSD,{s},{o},{h},{l},{c},{c},{v},3"),
    ],
)
def test_headers_as_programs_write_them(tmp_path, header, row):
    assert_same(read(tmp_path, [header, *rows(row)]).bars)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, end):
    lines = ["Datum,Eröffnung,Hoch,Tief,Schluss,Volumen", *clean()[1:]]
    assert_same(read(tmp_path, end.join(lines).encode(encoding)).bars)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 50, 333])
def test_reading_in_pieces_keeps_bars_and_line_numbers(tmp_path, monkeypatch, end, size):
    monkeypatch.setattr(delimited, "_PIECE", size)
    lines = clean()
    assert_same(read(tmp_path, end.join(lines).encode()).bars)
    lines[30:30] = ["", "2024-03-13 06:00,1.1,1.2,0,1.1,5"]
    assert "line 32: " in refusal(tmp_path, end.join(lines).encode())
    lines = [f"{line},x" for line in clean()]
    lines[30] = lines[30].replace("x", f'"a{end}b"')
    assert "line 31: a cell in quotes" in refusal(tmp_path, end.join(lines).encode())


def test_utf8_that_is_valid_in_a_code_page_too(tmp_path):
    lines = [f"{HEADER},é٣²", *(f"{line},x" for line in clean(BARS[:2])[1:])]
    assert read(tmp_path, lines).facts["unused"] == ["é٣²"]


@pytest.mark.parametrize(
    ("encoding", "header"),
    [
        ("cp1250", "Data,Otwarcie,Najwyższy,Najniższy,Zamknięcie,Wolumen"),
        ("cp1254", "Tarih,Açılış,Yüksek,Düşük,Kapanış,Hacim"),  # noqa: RUF001
        ("gbk", "日期,开盘,最高,最低,收盘,成交量"),
        ("cp1251", "Date,Open,High,Low,Close,Объем"),
        ("cp1252", "Date,Ouverture,Haut,Bas,Clôture,Dernier"),
    ],
)
@pytest.mark.parametrize("guess", ["cp866", "cp874"])
def test_a_header_in_a_wrongly_guessed_code_page_is_refused(tmp_path, monkeypatch, encoding, header, guess):
    text = "\n".join([header, *clean()[1:]]).encode(encoding)
    garbled = text.decode(guess, "replace").encode()
    match = SimpleNamespace(encoding=guess, output=lambda: garbled)
    monkeypatch.setattr("bot.files.unpack.from_bytes", lambda *_, **__: SimpleNamespace(best=lambda: match))
    assert "save it as UTF-8" in refusal(tmp_path, text)
    assert_same(read(tmp_path, text, columns=HEADER).bars)


@pytest.mark.parametrize(
    ("encoding", "header"),
    [
        ("cp949", "날짜,시가,고가,저가,종가,거래량,등락률"),
        ("cp932", "日付,始値,高値,安値,終値,出来高,前日比"),
        ("cp1251", "Дата,Открытие,Максимум,Минимум,Закрытие,Объем,Изменение"),
    ],
)
def test_headers_in_code_pages(tmp_path, encoding, header):
    assert_same(read(tmp_path, "\n".join([header, *(f"{line},1" for line in clean()[1:])]).encode(encoding)).bars)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_a_large_file_with_long_names_beyond_ascii(tmp_path, encoding, shift):
    name = "平安银行" * 5000
    lines = [" " * shift + f"{HEADER},ticker", *(f"{line},{name}" for line in clean()[1:])]
    assert read(tmp_path, "\n".join(lines).encode(encoding)).ticker == name


def test_a_stray_byte_far_into_the_file_is_named_by_its_line(tmp_path):
    text = "\n".join(f"{line},{'x' * 20_000}" for line in clean()).encode()
    assert "line 62: the open" in refusal(tmp_path, text + b"\n2024-03-15 00:00,1\xb5000,2,1,2,0,x")


def test_a_volume_of_minus_one_throughout_is_none(tmp_path):
    assert not read(tmp_path, [HEADER, *rows(ISO + ",{o},{h},{l},{c},-1")]).bars["volume"].any()


@pytest.mark.parametrize(
    ("cells", "price", "volume"),
    [
        ("1,234.5;1.2K", 1234.5, 1200),
        ("1.234,5;7,81M", 1234.5, 7_810_000),
        ("1\u00a0234,5;-", 1234.5, 0),
        ("1'234.50;1,00,000", 1234.5, 100_000),
        ("134.185;5,15M", 134_185, 5_150_000),
        ("134.185;12", 134.185, 12),
        ("0,125;", 0.125, 0),
        ("2,5E-05;1", 2.5e-5, 1),
    ],
)
def test_numbers_as_people_write_them(tmp_path, cells, price, volume):
    first = cells.split(";")[0]
    bars = read(tmp_path, [f"2024-01-{day};{first};{first};{first};{cells}" for day in (15, 16)]).bars
    assert (bars["close"][0], bars["volume"][0]) == (price, volume)


def test_rows_that_hold_no_bar_are_skipped_and_counted(tmp_path):
    lines = clean()
    lines[9:9] = ["", "  ", ",,,,,", "2024-03-01 00:00,null,null,null,null,null", HEADER, "# a note"]
    file = read(tmp_path, [*lines, "Total,70,71,69,70,999", "Downloaded from a website on 03-15-2024"])
    assert_same(file.bars)
    assert file.facts["skipped_rows"] == 8


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("2024-03-13 06:00,1.1,1.2", "3 fields"),
        ("2024-03-13 06:00,,1.2,1,1.1,5", "the open is missing"),
        ("2024-03-13 06:00,#REF!,#REF!,#REF!,#REF!,5", "'#REF!' is not a number"),
        ("2024-03-13 06:00,inf,1.2,1,1.1,5", "'inf' is not a number"),
        ("2024-03-13 06:00,1.1,1.2,0,1.1,5", "not a positive number"),
        ("2024-03-13 06:00,1.1,1.2,1,1.1,many", "'many' is not a number"),
        ("2024-03-13 06:00,1.1,1.2,1,1.1,-5", "negative"),
        ("2024-03-13 06:00,1.3,1.2,1,1.1,5", "--widen"),
        ('2024-03-13 06:00,1.1,1.2,1,1.1,"5', "quote is not closed"),
        ("2024-02-30 06:00,1.1,1.2,1,1.1,5", "'2024-02-30' is not a date"),
        (",1.1,1.2,1,1.1,5", "is not a date"),
        ("2024-03-13 25:00,1.1,1.2,1,1.1,5", "not a time of day"),
        ("2024-03-13 06:20,1.1,1.2,1,1.1,5", "opens 20m after"),
        ("2024-03-13 06:00Z,1.1,1.2,1,1.1,5", "some times state their zone"),
        ("2024-03-13 06:00,1.1,1.2,1,1.1,5", "two different bars"),
    ],
)
def test_a_broken_line_is_named_with_its_cause(tmp_path, line, words):
    lines = ["A title", *clean()]
    lines[5:5] = ["", "a note"]
    lines.insert(30, line)
    message = refusal(tmp_path, lines)
    assert "line 31: " in message
    assert words in message


@pytest.mark.parametrize(
    ("lines", "words", "settled"),
    [
        (flat("01/02/2024", "01/03/2024"), "line 2: the date '01/02/2024'", {"date_format": "mdy"}),
        (flat("01/02/2024", "01/03/2024"), "--date-format dmy", {"date_format": "%m/%d/%Y"}),
        (flat("0h 02 01 2024", "0h 03 01 2024"), "--date-format", {"date_format": "%Hh %d %m %Y"}),
        ([f"2024-01-0{day};2,000;3,000;1,000;2,000" for day in (2, 3)], "--decimal", {"decimal": "comma"}),
        ([f"2024-01-0{day},2,2,3,1" for day in (2, 3)], "--columns", {"columns": "time,open,close,high,low"}),
        (["pvm,avaus,ylin,alin,loppu", "2024-01-02,2,3,1,2", "2024-01-03,2,3,1,2"], "no column for the open", {
            "columns": "open=avaus,high=3,low=Alin,close=loppu"
        }),
        (["symbol," + HEADER, *(f"{name},2024-01-0{day},2,3,1,2,0" for day in (2, 3) for name in "AB")], "'A', 'B'", {
            "ticker": "b"
        }),
        ([
            "Price,Close,Close,High,High,Low,Low,Open,Open",
            "Ticker,A,B,A,B,A,B,A,B",
            "Date,,,,,,,,",
            *(f"2024-01-0{day},8,2,9,3,7,1,8,2" for day in (2, 3)),
        ], "--ticker", {"ticker": "B"}),
        ([json.dumps({"A": [[1704153600, 8, 9, 7, 8]], "B": [[1704153600, 2, 3, 1, 2], [1704240000, 2, 3, 1, 2]]})],
         "several tables (A, B)", {"ticker": "B"}),
        (flat("2024-01-02 00:00 WET", "2024-01-03 00:00 WET"), "--timezone", {"timezone": "Europe/Lisbon"}),
        ([HEADER, "2024-01-02,2,3,1,2,0", "2024-01-03,1,3,1.5,2,0", *flat("2024-01-04", "2024-01-05")[1:]], "--widen", {
            "widen": True
        }),
    ],
)  # fmt: skip
def test_what_a_file_cannot_state_is_asked_for(tmp_path, lines, words, settled):
    assert words in refusal(tmp_path, lines)
    bars = read(tmp_path, lines, **settled).bars[:2]
    assert bars[["time", "high", "low", "close"]].tolist() == [(at(f"2024-01-0{day}"), 3, 1, 2) for day in (2, 3)]


def test_first_days_of_months_are_not_taken_for_days_of_january(tmp_path):
    months = (f"01/{month:02}/{year}" for year in (2022, 2023) for month in range(1, 13))
    assert "could be" in refusal(tmp_path, lines := flat(*months))
    assert "months" in refusal(tmp_path, lines, date_format="dmy")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        ([HEADER], "no bars"),
        (clean()[:2], "only one time"),
        (["date,open,close", "2024-01-02,1.5,1.6", "2024-01-03,1.6,1.5"], "no column for the high, low"),
        ([HEADER, *rows(ISO + ",1,1,1,2,1,0,1,1,5")], "if the numbers hold commas"),
        (gzip.compress(b"time," * 1000)[:-12], "cannot be unpacked"),
        (b"PAR1 and no more", "not readable as Parquet"),
        (b"[[1704153600, 2, 3,\n1, 2], [17", "line 2: it is not valid JSON"),
        (b'{"error": "too many requests"}', "no table"),
        (["```json", "[[1704153600, 2, 3, 1, 2]]", "```"], "code fence"),
        (["// bars", "# of EURUSD", "[[1704153600, 2, 3, 1, 2]]"], "starts with a comment"),
        (["/* bars", "*/ [[1704153600, 2, 3, 1, 2]]"], "starts with a comment"),
        (["[[1704153600, 2, 3, 1, 2],", "]"], "a comma too many"),
        (['show({"t": [1704153600]});'], "function call"),
        ([f"{HEADER},note", *rows(ISO + ',{o},{h},{l},{c},{v},"a\nb"')], "line 2: a cell in quotes runs on to line 3"),
        ([f"note,{HEADER}", *rows('"a\nb",' + ISO + ",{o},{h},{l},{c},{v}")], "line 2: a cell in quotes runs on"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_bars_says_what_it_is(tmp_path, content, words):
    assert words in refusal(tmp_path, content)


def zipped(data, *others):
    with zipfile.ZipFile(whole := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("bars.csv", "status.txt", "__MACOSX/._bars.csv", *others):
            archive.writestr(name, data if name == "bars.csv" else b"")
    return whole.getvalue()


PACKERS = gzip.compress, bz2.compress, lzma.compress, zipped, lambda data: pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("pack", [bytes, *PACKERS])
def test_compressed_files_are_read_up_to_the_limit(tmp_path, monkeypatch, pack):
    text = "\n".join(clean()).encode()
    assert_same(read(tmp_path, pack(text)).bars)
    monkeypatch.setattr(unpack, "MAX_BYTES", len(text) - 1)
    assert "too large" in refusal(tmp_path, pack(text))


def test_a_file_that_would_unpack_past_the_limit_is_refused_from_its_start(tmp_path):
    member = gzip.compress(b"0" * 2**24)
    assert "too large" in refusal(tmp_path, member * 8 + b"never reached" * (len(member) * 40))
    assert "times its size" in refusal(tmp_path, bz2.compress(b"0" * 2**22) * 20)


def test_an_archive_of_several_files_is_refused(tmp_path):
    assert "2 files" in refusal(tmp_path, zipped(b"", "more.csv"))
    assert "save the sheet as CSV" in refusal(tmp_path, zipped(b"", "[Content_Types].xml"))


ARRAYS = [list(bar[:6]) for bar in BARS.tolist()]
RECORDS = [dict(zip(COLUMNS, bar, strict=False)) for bar in ARRAYS]
LISTS = {name: BARS[name].tolist() for name in COLUMNS[:6]}
CANDLES = [
    {"complete": True, "time": str(time), "volume": volume, "bid": dict(zip("ohlc", map(str, prices), strict=True))}
    for time, *prices, volume in ARRAYS
]


@pytest.mark.parametrize(
    "document",
    [
        ARRAYS,
        [COLUMNS[:6], *ARRAYS],
        RECORDS,
        LISTS,
        {"error": [], "result": {"list": ARRAYS[::-1], "last": 5}},
        {"columns": COLUMNS[1:6], "index": LISTS["time"], "data": [bar[1:] for bar in ARRAYS]},
        {name: dict(zip(LISTS["time"], LISTS[name], strict=True)) for name in COLUMNS[1:6]},
        {"about": {}, "series": {bar[0]: {f"{i}. {COLUMNS[i]}": bar[i] for i in range(1, 6)} for bar in ARRAYS}},
        {"chart": [{"timestamp": LISTS["time"], "quote": [{name: LISTS[name] for name in COLUMNS[1:6]}]}]},
        {"candles": [*CANDLES, CANDLES[0] | {"complete": False, "time": str(at("2024-03-15"))}]},
    ],
)
def test_json_in_its_usual_shapes(tmp_path, document):
    assert_same(read(tmp_path, [json.dumps(document, indent=1)]).bars)


def test_json_lines(tmp_path):
    assert_same(read(tmp_path, map(json.dumps, RECORDS)).bars)
    assert "record 3: the low" in refusal(tmp_path, map(json.dumps, [*RECORDS[:2], RECORDS[2] | {"low": None}]))


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
@pytest.mark.parametrize("kind", [pa.int64(), pa.timestamp("s"), pa.timestamp("s", "Asia/Tokyo")])
def test_parquet_and_feather(tmp_path, write, kind):
    columns = {name: pa.array(BARS[name].astype(np.float32)) for name in COLUMNS[1:]}
    write(pa.table(columns | {"__index_level_0__": pa.array(LISTS["time"], kind)}), tmp_path / "bars")
    assert_same(read_bars(tmp_path / "bars").bars)


def test_broker_time_that_is_labelled_utc(tmp_path):
    times = pa.array(BARS["time"] + 3 * 3600, pa.timestamp("s", "UTC"))
    parquet.write_table(pa.table(LISTS | {"time": times}), tmp_path / "rates")
    file = read(tmp_path, (tmp_path / "rates").read_bytes(), "broker", ignore_zone=True)
    assert_same(file.bars)
    assert file.timezone == "broker"


@pytest.mark.parametrize(
    ("names", "cells"),
    [("AskOpen,AskHigh,AskLow,AskClose", "1.10013,1.3,1.3,1.3"), ("Spread", "0.00012"), ("Spread", 12)],
)
def test_spreads_come_out_in_price(tmp_path, names, cells):
    lines = [f"Date,BidOpen,BidHigh,BidLow,BidClose,{names}", *rows(f"{ISO},1.10001,1.2,1,1.1,{cells}")]
    assert set(read(tmp_path, lines).bars[["open", "spread"]].tolist()) == {(1.10001, 0.00012)}


@pytest.mark.parametrize("name", ["clean.csv", "clean.csv.gz"])
def test_what_is_written_reads_back_the_same_in_any_zone(tmp_path, name):
    bars = BARS.copy()
    bars["high"], bars["spread"] = bars["high"] * np.pi, 7e-5
    write_bars(tmp_path / name, bars)
    file = read_bars(tmp_path / name, "broker")
    assert_same(file.bars, bars)
    assert file.timezone == "as the file states, not broker; --ignore-zone overrides the file"
    assert read_bars(tmp_path / name).timezone == "as the file states"


def test_history_is_read_by_the_strategys_keys_which_are_no_part_of_its_identity(tmp_path):
    keys = {"columns": ["time", "close", "low", "high", "open"], "stamped": "close", "resample": "2h"}
    file = read(tmp_path, rows(ISO + ",{c},{l},{h},{o}"), "broker", **keys)
    strategy = fast_strategy(timeframe="2h", history=tmp_path / "bars", timezone="broker", file=keys)
    assert_same(read_history(strategy, 2e9).bars[strategy.symbol], file.bars)
    assert Identity.of(strategy).values == Identity.of(fast_strategy(timeframe="2h")).values


SOURCES = [
    "\n".join(clean(BARS[:8])),
    "\n".join(rows('{t:%d.%m.%y;%H%M%S};"{o}";{h};{l};{c};1.2K', BARS[8:16])).replace("1.", "1,"),
    "\n".join(rows("{s}000 {o} {h} {l} {c}", BARS[:8])),
    json.dumps({"candles": CANDLES[:4]}),
    json.dumps(ARRAYS[:4]),
]
EDITS = st.tuples(st.integers(0, 999), st.integers(0, 30), st.text('0129,;.:-+ "\n\r\tTZe[]{}é٣²\0', max_size=4))


@settings(seeded, max_examples=400)
@given(st.sampled_from(SOURCES), st.lists(EDITS, min_size=1, max_size=3))
def test_a_damaged_file_gives_sound_bars_or_a_message(tmp_path, text, edits):
    for place, length, new in edits:
        text = text[: place % (len(text) + 1)] + new + text[place % (len(text) + 1) + length :]
    try:
        file = read(tmp_path, text.encode())
    except UserError:
        return
    assert all(sound.all() for sound, _ in validity_rules(file.bars))
    assert (np.diff(file.bars["time"]) >= min_gap(file.timeframe)).all()


@settings(seeded, max_examples=30)
@given(st.permutations(range(60)), st.lists(st.integers(0, 59), max_size=9))
def test_order_and_exact_repeats_change_nothing(tmp_path, order, repeats):
    file = read(tmp_path, clean(BARS[[*order, *repeats]]))
    assert_same(file.bars)
    assert file.facts["duplicates"] == len(repeats)
