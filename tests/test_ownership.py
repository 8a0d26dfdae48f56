"""Each stored state has one writer. import-linter holds the folders; this holds who may assign to what."""

import ast
from pathlib import Path

import pytest

from bot.engine import state as engine
from bot.execution import goal, loss_limits, orders, position, state
from tests.helpers import ROOT

WRITERS = [  # stored classes, and the files that may assign to their fields besides their own
    ((engine.EngineState, engine.Lineage, engine.Gate, engine.TrainingRun), "bot/engine/"),
    ((position.LivePosition, position.InferredFill), "bot/execution/position_keeper.py"),
    ((orders.OrderTracking, orders.TrackedOrder), "bot/execution/order_tracker.py"),
    ((goal.Goal, state.StrategyState), None),
    ((state.StopLevels,), "bot/execution/stop_manager.py"),
    (
        (state.TradingBlocks, state.ExecutionState, loss_limits.LossLimitState, loss_limits.ImplementationShortfall),
        None,
    ),
]
NODES = [
    (path.relative_to(ROOT).as_posix(), node)
    for folder in ("habibot", "bot/engine", "bot/execution", "bot/service", "bot/store", "bot/research", "bot/cli")
    for path in Path(ROOT, folder).rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
    if isinstance(node, ast.Attribute)
]


def writers_of(field):
    return tuple(where for kinds, where in WRITERS if where and any(field in kind.model_fields for kind in kinds))


@pytest.mark.parametrize("kind", [kind for kinds, _ in WRITERS for kind in kinds])
def test_only_its_writer_assigns_to_a_stored_field(kind):
    writes = [
        (file, node) for file, node in NODES if isinstance(node.ctx, ast.Store) and node.attr in kind.model_fields
    ]
    foreign = [(file, node) for file, node in writes if ast.unparse(node.value) != "self"]
    assert [(file, ast.unparse(node)) for file, node in foreign if not file.startswith(writers_of(node.attr))] == []


def test_outside_the_engine_its_lifecycle_is_only_read():
    uses = [(file, node) for file, node in NODES if getattr(node.value, "attr", None) == "lifecycle"]
    assert {node.attr for file, node in uses if not file.startswith("bot/engine/")} == {"model", "wanted"}
