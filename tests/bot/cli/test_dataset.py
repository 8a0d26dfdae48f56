import json

import numpy as np
import pytest
from pyarrow import parquet

from tests.helpers import trending, write_bars
from tests.servers import habibot


@pytest.fixture
def file(tmp_path):
    return write_bars(tmp_path / "EURUSD.csv", trending(5000))


def test_the_defaults_give_the_books_rows_and_the_saved_scaling_is_the_one_applied(file, tmp_path):
    facts = json.loads(habibot("dataset", file, "--out", tmp_path / "a", "--json").stdout)
    habibot("dataset", file, "--out", tmp_path / "b", "--unscaled", "--format", "parquet", "--times")
    scaling = json.loads((tmp_path / "a" / "scaling.json").read_text())
    assert facts["study"]["last_bar"] < facts["validation"]["first_bar"] < facts["test"]["first_bar"]
    for name in ("study", "validation", "test"):
        scaled = np.genfromtxt(tmp_path / "a" / f"{name}_data.csv", delimiter=",", names=True)
        raw = parquet.read_table(tmp_path / "b" / f"{name}_data.parquet")
        assert (len(scaled), len(scaled.dtype.names)) == (facts[name]["rows"], 162)
        assert raw.column_names == ["time", *scaled.dtype.names]
        assert set(scaled["direction"]) == {-1, 1}
        np.testing.assert_allclose(scaled["distance"], raw["distance"], rtol=1e-6)
        for column, scale in scaling.items():
            np.testing.assert_allclose(
                scaled[column], (raw[column].to_numpy() - scale["centre"]) / scale["divisor"], atol=1e-6
            )


def test_forward_labels_own_features_and_kohonen_sampling(file, tmp_path):
    keys = (
        "--set",
        "policy.fit.labels={kind: forward, horizon: 4}",
        "--set",
        "policy.features=[cci, time]",
        "--set",
        "policy.bars=2",
    )
    facts = json.loads(
        habibot(
            "dataset", file, "--out", tmp_path / "a", "--split", "80/20", "--kohonen", "50%", *keys, "--json"
        ).stdout
    )
    assert (facts["inputs"], facts["study"]["rows"], facts["test"]["rows"]) == (6, 1992, 994)
    assert facts["entropy"]["H0"] < facts["entropy"]["H"] <= facts["entropy"]["Hmax"]
    assert "already holds" in habibot("dataset", file, "--out", tmp_path / "a", status=2).stderr


def test_too_few_bars(tmp_path):
    file = write_bars(tmp_path / "EURUSD.csv", trending(300))
    assert "492 lead up" in habibot("dataset", file, "--out", tmp_path / "a", status=2).stderr
