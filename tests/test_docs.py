import re
import shlex
from typing import get_args

import pytest
from typer.main import get_command

from bot.cli import app
from bot.config.errors import known_keys
from bot.config.load import load_config
from bot.config.schema import Config
from bot.feeds.messages import parse_bar
from scripts import configuration
from strategies.features.rows import AnyFeature
from tests.helpers import ROOT, trending, write_bars
from tests.servers import habibot

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(language, *pages):
    return [text for page in pages or PAGES for text in re.findall(rf"(?s)```{language}\n(.*?)```", PAGES[page])]


def test_the_configuration_page_is_what_the_schema_gives():
    assert PAGES["configuration.md"] == configuration.page()


def test_every_key_feature_and_command_is_documented():
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", "\n".join(PAGES.values())))))
    features = {feature.model_fields["kind"].default for feature in get_args(get_args(AnyFeature)[0])}
    assert ({path[-1] for path in known_keys(Config)} | features) - words == set()
    assert [name for name in get_command(app).commands if not re.search(rf"[` ]{name}\b", PAGES["commands.md"])] == []


def test_links_lead_somewhere():
    pages = PAGES | {"CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text()}
    links = [(page, *link) for page, text in pages.items() for link in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text)]
    assert len(links) > 50
    for page, target, anchor in links:
        path = ROOT / ("" if page in ("README.md", "CHANGELOG.md") else "docs") / (target or page)
        assert path.exists(), (page, target)
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("text", [text for text in blocks("yaml") if "strategies:" in text and ".py" not in text])
def test_example_configs_load(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    assert load_config(tmp_path / "a.yaml").strategies


def test_the_example_message_is_valid():
    assert parse_bar(re.search(r"'(\{.*\})'", PAGES["feed.md"])[1].encode()).bar[-1] == 6


def test_every_command_line_names_real_commands_and_options():
    lines = re.findall(r"(?m)(?:^ *|`|&& )habibot(?:ctl)? ([a-z][^`\n&#]*)", "\n".join(blocks("sh") + _inline()))
    assert len(lines) > 40
    for name, *words in map(str.split, lines):
        options = {option for each in get_command(app).commands[name].params for option in each.opts}
        assert {word.strip("[]") for word in words if re.match(r"\[?-", word)} <= options, (name, words)


def _inline():
    return re.findall(r"`habibot [^`\n]+`", "\n".join(PAGES.values()))


def test_the_examples_of_research_run(tmp_path):
    write_bars(tmp_path / "EURUSD_M15.csv", trending(10_600))
    lines = [line for text in blocks("sh", "README.md", "commands.md") for line in text.splitlines()]
    lines = [line for line in lines if re.match("habibot (backtest|train) .*(csv|safetensors)", line)]
    assert len(lines) == 5
    for line in lines:
        # The invented bars run through the weekend, so the clocks of `broker` would skip some.
        assert habibot(*shlex.split(line.replace("broker", "UTC+2"))[1:], cwd=tmp_path).stdout
    assert {path.name for path in tmp_path.iterdir()} >= {"report.html", "trades.csv", "euro.safetensors"}
