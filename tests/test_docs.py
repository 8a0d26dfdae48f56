import re
from typing import get_args

from bot.config.load import load_config
from bot.config.mistakes import known_keys
from bot.config.schema import Config
from bot.feeds.messages import parse_bar
from strategies.features.rows import AnyFeature
from tests.helpers import ROOT

PAGES = {path: path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


def test_every_key_and_feature_is_documented():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", "\n".join(PAGES.values())))))
    names = {path[-1] for path in known_keys(Config)} | {
        feature().kind for feature in get_args(get_args(AnyFeature)[0])
    }
    assert names - words == set()


def test_links_lead_somewhere():
    links = [path.parent / link for path, text in PAGES.items() for link in re.findall(r"\]\(([\w./-]+)[#)]", text)]
    assert len(links) > 20
    assert [link for link in links if not link.exists()] == []


def test_the_example_config_and_message_are_valid(tmp_path):
    (tmp_path / "a.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", PAGES[ROOT / "docs/configuration.md"])[1])
    assert load_config(tmp_path / "a.yaml").strategies["euro"].timeframe == 900
    assert parse_bar(re.search(r"'(\{.*\})'", PAGES[ROOT / "docs/feed.md"])[1].encode()).bar[-1] == 6
