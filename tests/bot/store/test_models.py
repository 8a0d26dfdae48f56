import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.errors import UserError
from bot.store.models import load_model, load_model_for, save_model
from tests.helpers import model_of, quick, trending


@pytest.fixture
def saved(tmp_path):
    model = model_of(quick(), trending(500))
    save_model(model, tmp_path / "model")
    return model, tmp_path / "model"


def test_a_model_comes_back_whole(saved):
    model, path = saved
    assert load_model_for(quick(), path).provenance == model.provenance
    assert (load_model(path).tensors["weights"] == model.tensors["weights"]).all()
    assert list(path.parent.iterdir()) == [path]


@given(st.integers(0, 10**6), st.integers(1, 255), st.booleans())
def test_damage_is_refused_or_harmless(saved, index, flip, cut):
    (model, path), data = saved, bytearray(saved[1].read_bytes())
    data[index % len(data)] ^= flip
    path.with_name("damaged").write_bytes(data[: index % len(data)] if cut else data)
    try:
        loaded = load_model(path.with_name("damaged"))
    except UserError:
        return
    assert loaded.checksum == model.checksum


@pytest.mark.parametrize(
    "keys",
    [
        {"policy": {"features": ["shape", "rsi", "stochastic"]}},
        {"policy": {"features": ["shape", "stochastic", {"kind": "rsi", "period": 13}]}},
        {"policy": {"bars": 4}},
        {"timeframe": "5m"},
    ],
)
def test_other_inputs_are_a_named_mismatch(saved, keys):
    with pytest.raises(
        UserError, match=r"fingerprint mismatch.*shape, stochastic\(5, 3\), rsi\(14, typical\) by search at 15m"
    ):
        load_model_for(quick(**keys), saved[1])
