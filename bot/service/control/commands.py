"""Carries out operators' commands on the running strategies. Each is in the journal before it is answered."""

from collections import defaultdict
from collections.abc import Callable

import structlog

from bot.errors import UserError
from bot.model_files import load_model_for, model_path
from bot.service.control.socket import Command
from bot.service.execution import ExecutionService
from bot.service.runner import Runners, StrategyRunner
from bot.service.services import Services
from bot.text import listing

log = structlog.get_logger()


class CommandHandler:
    def __init__(
        self, runners: Runners, execution: ExecutionService, services: Services, reload: Callable[[], str]
    ) -> None:
        self._runners, self._execution, self._services, self._reload = runners, execution, services, reload
        self._is_starting = True
        self._unstarted: set[str] = set()

    def note_unstarted(self, name: str) -> None:
        """Note a strategy that failed to start. A `pause` must hold for it too, once it is mended."""
        self._unstarted.add(name)

    def open_all(self) -> None:
        """Take every command from now on. While the strategies are starting, only `pause` and `flatten` work."""
        self._is_starting = False

    def handle(self, command: Command) -> str:
        if self._is_starting and command.action not in ("pause", "flatten"):
            raise UserError("the daemon is still starting; try again in a moment")
        if command.action == "reload":
            return self._reload()
        known = dict.fromkeys(self._services.journal.names() if self._is_starting else self._runners)
        if command.action in ("pause", "flatten", "resume"):
            known |= dict.fromkeys(name for name in self._services.journal.names() if name in self._unstarted)
        if command.action in ("flatten", "resume"):
            known |= dict.fromkeys(state.strategy for state in self._execution.ledger.states if state.is_open)
            known |= dict.fromkeys(each.strategy for each in self._execution.ledger.strategies if each.flattened)
        if command.strategy is not None and command.strategy not in known:
            raise UserError(f"the running daemon has no strategy {command.strategy}; it has {listing(known, 50)}")
        if command.model and command.action != "pin":
            raise UserError(f"{command.action} takes no model; to choose one, use `habibot models pin`")
        answers: dict[str, list[str]] = defaultdict(list)  # with the strategies that each is for
        is_done = False
        for name in known if command.strategy is None else [command.strategy]:
            try:
                answer, is_done = getattr(self, f"_{command.action}")(name, command), True
            except UserError as error:
                answer = str(error)
            answers[answer].append(name)
            if name in self._runners:
                self._runners[name].commit(durable=True)
        text = "\n".join(f"{listing(names)}: {answer}" for answer, names in answers.items())
        if not is_done:
            raise UserError(text)
        log.info("operator's command", **command.model_dump(exclude_none=True), notify=True)
        return text

    def _pause(self, name: str, _: Command) -> str:
        if runner := self._runners.get(name):
            runner.set_paused(True)
        else:
            self._services.journal.pause(name)
        return "paused; the real account opens nothing, and exits and the virtual account go on"

    def _resume(self, name: str, command: Command) -> str:
        runner, risk, ledger = self._runners.get(name), self._execution.risk, self._execution.ledger
        with ledger.transaction(durable=True):
            ledger.resume(name, command.strategy is None or len(self._runners) == 1, self._services.clock.now())
        if runner:
            runner.set_paused(False)
        else:
            self._services.journal.pause(name, paused=False)
        if name in self._unstarted or (runner and runner.row.failure):
            return "resumed, but it has stopped on a fault; mend that and restart"
        if not (runner and runner.strategy.live):
            return "resumed; it is not live, so no order is sent"
        if risk and risk.losses.halt:
            return "resumed, but all strategies are halted; `habibot resume` without --strategy lifts that"
        return f"resumed; the real account waits for the next {'close' if runner.strategy.tracks else 'virtual entry'}"

    def _flatten(self, name: str, command: Command) -> str:
        self._pause(name, command)
        account = self._execution.risk and self._execution.risk.account.id
        held: dict[str, list[str]] = defaultdict(list)
        for state in self._execution.flatten(name):
            held[state.account].append(f"{state.lots:g} lots of {state.symbol}")
        notes = [
            f"closing {listing(positions)}" + ("" if owner == account else f" as soon as {owner} is connected")
            for owner, positions in held.items()
        ]
        return f"{listing(notes) or 'no real position'}; paused until `habibot resume`"

    def _retrain(self, name: str, _: Command) -> str:
        engine = self._training_runner(name).engine
        if engine.state.lineage.pinned:
            raise UserError("its model is pinned; `habibot models unpin` trains again")
        if engine.lifecycle.wanted and engine.lifecycle.wanted.reason != "study":
            return "a training is already under way"
        if not engine.retrain():
            raise UserError("there are too few bars to train on yet")
        return "training now; the new model takes over after training.delay"

    def _unpin(self, name: str, _: Command) -> str:
        engine = self._training_runner(name).engine
        if not engine.state.lineage.pinned:
            raise UserError("no model is pinned")
        engine.unpin()
        return f"training again; {engine.state.lineage.model or 'no model'} serves until then"

    def _pin(self, name: str, command: Command) -> str:
        """Pin the named model, the serving one, or the one before it. Only a name in the journal becomes a path."""
        runner, state_dir = self._training_runner(name), self._services.state_dir
        records = [record for record in self._services.journal.trainings(name) if record.model]
        names, serving = [str(record.model) for record in records], runner.engine.state.lineage.model
        if command.action == "rollback":
            earlier = records[: names.index(serving)] if serving in names else records
            chosen = next((record.model for record in reversed(earlier) if not record.refused), None)
        else:
            chosen = command.model or serving
        if chosen is None or chosen not in names or not model_path(state_dir, chosen).exists():
            raise UserError("it has no such model; `habibot models` lists those it has")
        runner.engine.pin(load_model_for(runner.strategy, model_path(state_dir, chosen)))
        return f"{chosen} is pinned: it serves from the next bar, and nothing trains until you unpin it"

    _rollback = _pin

    def _training_runner(self, name: str) -> StrategyRunner:
        if self._runners[name].row.failure:
            raise UserError("it has stopped on a fault; mend that and restart")
        if not self._runners[name].strategy.trains:
            raise UserError("it runs the frozen model or the rules that its config names; change it there")
        return self._runners[name]
