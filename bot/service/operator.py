"""Carries out operators' commands on the running strategies."""

from collections.abc import Mapping

import structlog

from bot.errors import UserError
from bot.service.control import Command
from bot.service.restore import model_path
from bot.service.runner import Runner, Services
from bot.store.models import load_model_for

log = structlog.get_logger()


def obey(runners: Mapping[str, Runner], services: Services, command: Command) -> str:
    if (runner := runners.get(command.strategy)) is None:
        raise UserError(f"the running daemon has no strategy {command.strategy}")
    if runner.strategy.model:
        raise UserError(f"{runner.name} runs the frozen model that its config names; change it there")
    if command.model and command.action != "pin":
        raise UserError(f"{command.action} takes no model; to choose one, use `habibot models pin`")
    engine = runner.engine
    if command.action == "unpin":
        if not engine.state.lineage.pinned:
            raise UserError(f"no model of {runner.name} is pinned")
        engine.succession.start_anew()
        done = f"{runner.name} trains again; {engine.state.lineage.model} serves until then"
    else:
        name = _chosen(command, engine.state.lineage.model, services)
        engine.pin(load_model_for(runner.strategy, model_path(services.state_dir, name)))
        done = f"{name} is pinned: it serves {runner.name} from the next bar, and nothing trains until you unpin it"
    runner.commit_state()
    log.info("operator's command", **command.model_dump(exclude_none=True), result=done)
    return done


def _chosen(command: Command, serving: str | None, services: Services) -> str:
    """Only a name that the journal knows becomes a path."""
    records = [record for record in services.journal.trainings(command.strategy) if record.model]
    names = [str(record.model) for record in records]
    if command.action == "rollback":
        earlier = records[: names.index(serving)] if serving in names else records
        choices = [str(record.model) for record in earlier if not record.refused][-1:]
    else:
        choices = sorted({name for name in names if name == (command.model or serving)})
    if not choices:
        raise UserError(f"{command.strategy} has no such model; `habibot models` lists those it has")
    return choices[0]
