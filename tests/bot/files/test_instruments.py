import pytest

from bot.errors import UserError
from bot.files.instruments import read_instruments

EXPECTED = {
    "NA": {"instrument.kind": "forex", "instrument.contract_size": "100000", "costs.commission": "0.05%"},
    "BRK.B": {"instrument.contract_size": "0.125"},
}


def read(folder, text, encoding="utf-8"):
    (path := folder / "instruments.csv").write_bytes(text.encode(encoding))
    return {symbol: row.cells for symbol, row in read_instruments(path).items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "symbol,instrument.kind,instrument.contract_size,costs.commission\nNA,forex,100000,0.05%\nBRK.B,,0.125",
        "sep=;\r\nSymbol;Kind;Contract size;Commission;\r\nNA;Forex;100.000;0,05 %;\r\n;;;;\r\nBRK.B;;0,125;;\r\n",
        ',Note,symbol,kind,contract_size,commission\n\n0,"a,b", NA ,forex,"100,000",0.05%\n# a\n1,,BRK.B,-,0.125,#N/A',
    ],
)
def test_it_is_read_as_users_save_it(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == EXPECTED


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no header with the column `symbol`"),
        ("symbol,costs.comission\nA,1%", "line 1: column 2, 'costs.comission', is no key; the nearest is costs.commi"),
        ("symbol,spread,costs.spread\nA,1,2", "line 1: columns 2 and 3 are both"),
        ("symbol,costs.commission\n\nA,0.1", "line 3: costs.commission: write it with a percent sign"),
        ("symbol,costs.spread\nA,1\nB,wide", "line 3: costs.spread: should be a number"),
        ("symbol,timezone\nA,Mars", "line 2: timezone"),
        ("symbol,costs.spread\nA,1,5", "line 2: column 3 holds '5' and has no name"),
        ("symbol;contract_size\nA;100.000", "line 2: instrument.contract_size: .* decimals or thousands"),
        ("symbol,costs.spread\nA,1\na,2", "line 2 and line 3: 'a' has two rows"),
        ("symbol,costs.spread\n,1", "line 2: the column symbol is empty"),
        ("symbol,swap_long,swap_long_points\nA,1%,2", "line 2: costs.*both state the same swap"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_column(tmp_path, text, words):
    with pytest.raises(UserError, match=f"instruments.csv.*{words}"):
        read(tmp_path, text)
