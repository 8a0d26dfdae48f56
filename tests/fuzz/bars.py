"""The bar reader. A case is a line of options, as JSON, and then a file."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import feather, parquet

from bot.config.file import FileSettings
from bot.files import read_bars
from bot.text import plain
from strategies.market.bars import iso, min_gap, validity_rules
from tests.bot.files.exports import BARS, HEADER, rows
from tests.fuzz.damage import ODD, damaged_bytes, damaged_tree, encoded

_PRICES = "{o},{h},{l},{c}"
_LAYOUTS = [
    (HEADER + ",spread", "{t:%Y-%m-%dT%H:%M:%SZ}," + _PRICES + ",{v},3"),
    ("<TICKER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>", "EURUSD,{t:%Y%m%d,%H%M%S}," + _PRICES),
    ("Datum,Zeit,Eröffnung,Hoch,Tief,Schluss,tz", "{t:%d.%m.%Y,%I:%M %p}," + _PRICES + ",UTC+2"),
    ("t,o,h,l,c,ask open,closed", "{s}000," + _PRICES + ",{h},true"),
    ("year,month,day,hour,minute,open,high,low,close", "{t:%Y,%m,%d,%H,%M}," + _PRICES),
    ("close time,open,high,low,close,volume", "{t:%d %b %Y %H:%M +02:00}," + _PRICES + ",1.2K"),
    (None, "{s}," + _PRICES + ",{c},{v}"),
    (None, "{s}," + _PRICES + ",0," + _PRICES + ",0"),
    ("date,open,high,low,close,adj close,spread", "{t:%F %T} Asia/Tokyo," + _PRICES + ",{l},3"),
    ("date,close", "{s},{c}"),
    ("date,close,fundingRate,carry", "{s},{c},0.01%,-{l}"),
    ("date,open,high,low,close", "{s},110'295,111'020,110'270,110'31+"),
]
_OPTIONS = [
    *({"timezone": name} for name in ("broker", "Australia/Lord_Howe", "UTC-11")),
    *({"timeframe": seconds} for seconds in (1, 3600)),
    *({"resample": length} for length in ("2h", "1d", "999999999w")),
    *({"date_format": form} for form in ("dmy", "%Y-%m-%dT%H:%M:%S%z", "%Y%m%d")),
    *({"columns": names} for names in ("time,open,high,low,close", "date=2,time=1", "time=-", "ticker=1,volume=1")),
    *({"decimal": mark} for mark in ("comma", "32nds")),
    *({"stamped": "close"}, {"ticker": "EURUSD"}, {"widen": True}, {"ignore_zone": True}),
]
_TYPES = [pa.float64(), pa.float32(), pa.int64(), pa.uint64(), pa.binary(), pa.bool_(), pa.decimal128(20, 6)]
_TYPES += [pa.timestamp("ms", zone) for zone in (None, "UTC", "+02:00", "Nowhere")]
_TYPES += [pa.date64(), pa.time64("us"), pa.duration("s"), pa.dictionary(pa.int32(), pa.string()), pa.large_string()]


def _text(random, names, cells):
    table = damaged_tree(random, [names, *cells] if names else cells) if random.random() < 0.7 else [names, *cells]
    separator, end = random.choice(",,;\t| "), random.choice(["\n", "\r\n", "\r"])
    lines = (separator.join(map(str, row)) if isinstance(row, list) else str(row) for row in _listed(table))
    return end.join(lines).encode(random.choice(["utf-8"] * 6 + ["utf-16", "cp1252", "gbk"]), "replace")


def _listed(tree):
    return tree if isinstance(tree, list) else [tree]


def _json(random, names, cells):
    records = [dict(zip(names or "tohlcwvabde", row, strict=False)) for row in cells]
    shapes = [
        records,
        {"data": {"columns": names, "data": cells}},
        {name: [record[name] for record in records] for name in records[0]},
        {name: dict(enumerate(record[name] for record in records)) for name in records[0]},
        {row[0]: {"bid": record} for row, record in zip(cells, records, strict=True)},
    ]
    return json.dumps(damaged_tree(random, random.choice(shapes))).encode()


def _columnar(random, names, cells):
    columns = [pa.array(column) for column in zip(*cells, strict=True)]
    for index in (0, *random.sample(range(len(columns)), 2)):
        numbers = pa.array(BARS["time"][: len(cells)] * random.choice([1000, 1000, -1, 2**32]))
        with suppress(pa.ArrowException):
            column = random.choice([columns[index], columns[index], numbers]).cast(random.choice(_TYPES), safe=False)
            columns[index] = pa.concat_arrays([column[1:], pa.nulls(1, column.type)]) if index % 3 == 2 else column
    write = random.choice([parquet.write_table, partial(feather.write_feather, chunksize=5)])
    write(pa.table(columns, names or list("tohlcwvabde")[: len(columns)]), out := io.BytesIO())
    return out.getvalue()


def _zipped(data, method):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("bars.csv"), data, method)
    return out.getvalue()


_PACKINGS = [partial(gzip.compress, mtime=0), bz2.compress, partial(lzma.compress, preset=0)]
_PACKINGS += [partial(pa.compress, codec="zstd", asbytes=True)]
_PACKINGS += [partial(_zipped, method=method) for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)]


def case(random):
    header, row = random.choice(_LAYOUTS)
    cells = [line.split(",") for line in rows(row, BARS[-random.choice([1, 2, 8, 30]) :])]
    if random.random() < 0.15:
        column, odd = random.randrange(len(cells[0])), encoded(random.choice(ODD))[:9000].decode(errors="replace")
        cells = [[*row[:column], odd, *row[column + 1 :]] for row in cells]
    data = random.choice([_text, _text, _json, _columnar])(random, header and header.split(","), cells)
    if random.random() < 0.15:
        data = random.choice(_PACKINGS)(data)
    if random.random() < 0.4:
        data = damaged_bytes(random, data)
    options = {key: value for each in random.sample(_OPTIONS, random.randrange(3)) for key, value in each.items()}
    return json.dumps(options).encode() + b"\n" + data


def check(case):
    line, _, data = case.partition(b"\n")
    options, path = json.loads(line), Path("bars")
    path.write_bytes(data)
    file = read_bars(path, options.pop("timezone", "UTC"), options.pop("timeframe", None), FileSettings(**options))
    times = file.bars["time"]
    assert all(sound.all() for sound, _ in validity_rules(file.bars))
    assert (np.diff(times) >= min_gap(file.timeframe)).all()
    assert iso(times[0]) <= iso(times[-1])
    assert plain(file.facts).isprintable()
