"""When a job is saved, and what a restarted one gets back.

A round is saved twice. The first time is after aggregation and before the new model goes to anyone, so that a round
which is repeated has released nothing, and spends no privacy twice. The second is after its evaluation.
"""

from __future__ import annotations

import logging
import time
from pathlib import Path
from typing import Any

from bofl.flower.checkpoint import chance
from bofl.flower.checkpoint.configs import StepConfigs
from bofl.flower.checkpoint.folder import Checkpoint, CheckpointError, Folder, Position
from bofl.flower.checkpoint.identity import difference
from bofl.flower.checkpoint.past_rounds import PastRounds
from bofl.flower.checkpoint.state import StrategyState
from bofl.flower.checkpoint.values import Blobs, decode, encode
from bofl.flower.fleet import Fleet
from bofl.flower.recording import StepTimer

_log = logging.getLogger("flwr.bofl")


class JobCheckpoints:
    """One job's checkpoints. Making it reads the latest, or raises CheckpointError. A failed save only warns."""

    def __init__(self, path: Path, strategy: Any, fleet: Fleet, identity: dict[str, Any], rounds: int | None) -> None:
        self._folder, self._strategy, self._fleet, self.identity = Folder(path), strategy, fleet, identity
        try:
            self._resumed = self._load(rounds)  # until the first new step
        except BaseException:
            self._folder.close()
            raise
        document, blobs = (self._resumed.document, self._resumed.blobs) if self._resumed else ({}, {})
        self.position = self._resumed and self._resumed.position  # of the latest save, be it one that failed
        self._began_at: float = document.get("began_at", 0.0)  # the latest round, by the wall clock
        self.updated: bool = document.get("updated", False)  # the model, by some round
        self.model: Any = decode(document.get("model"), blobs)
        self.clients = self.awaited_clients = document.get("clients", 0)  # that were connected, under the older API
        self.broken_off = True  # unless the latest round has ended
        self._timer: StepTimer | None = None
        self._round: int | None = None  # the latest that the loop has begun
        self._outputs: dict[str, dict[str, Any]] = document.get("outputs", {})  # encoded, by round and step
        self._output_blobs: Blobs = {name: blobs[name] for name in document.get("output_blobs", ())}
        self.configs = StepConfigs(decode(document["configs"], blobs) if document else {})
        self._releases: int = document.get("releases", 0)
        self._state = StrategyState(strategy)
        self._past, self._saving = PastRounds(fleet.rounds), True
        self._lacking: set[str] = set()  # the steps whose metrics are not plain data
        self._failure = ""  # of the latest save

    @property
    def resuming(self) -> bool:
        """Whether the loop is still in the rounds that were saved."""
        return self._resumed is not None

    @property
    def rounds_done(self) -> int:
        return self.position.round if self.position else 0

    @property
    def runs_elsewhere(self) -> bool:
        return self._folder.held_by_another_thread

    def begin(self, timer: StepTimer | None) -> None:
        """Give the fleet what it had learnt, and its rounds. The timer is made first, so that its totals cover them."""
        self._timer = timer
        if self._resumed:
            self._fleet.restore(self._resumed.document["fleet"])
            self._past.restore(self._resumed.document["report"], self._resumed.blobs)

    def passes_over(self, round_: int, *, evaluation: bool) -> bool:
        """Whether a step of this round's training or evaluation was done before the restart. Every step must ask."""
        self._follow_strategy()
        if self._resumed and (round_, evaluation) <= self._resumed.position:
            return True
        self.go_on()
        return False

    def go_on(self) -> None:
        """Put the strategy and the random state back as they were saved, if that is yet to be done."""
        if (saved := self._resumed) is None:
            return
        self._follow_strategy()
        self._resumed, document = None, saved.document
        self._restore_strategy(saved)
        if names := self._state.made_otherwise(document["strategy"]):
            _log.warning("BoFL goes on with other values than the job began with in %s", ", ".join(names))
        chance.restore_random_state(decode(document["random"], saved.blobs))
        self._charge_lost_releases()
        self._round, self.broken_off = saved.position.round, not saved.position.evaluated
        if self._timer:
            self._timer.resume(self._round, None if saved.position.evaluated else self._began_at)

    def output(self, round_: int, step: str) -> Any:
        """What a step returned before the restart, apart from the model."""
        return decode(self._outputs.get(str(round_), {}).get(step), self._output_blobs)

    def keep_output(self, round_: int, step: str, output: Any) -> None:
        try:
            self._outputs.setdefault(str(round_), {})[step] = encode(output, self._output_blobs)
        except Exception as error:  # training never suffers
            if step not in self._lacking:
                self._lacking.add(step)
                _log.warning("BoFL's checkpoints lack the metrics of %s: %s", step, error)

    def begin_round(self, round_: int, model: Any) -> None:
        if self._round is not None and round_ <= self._round and self._saving:
            self._saving = False
            _log.warning("BoFL saves no more checkpoints, since round %s follows round %s", round_, self._round)
        self.end_round(model)
        self._round, self._began_at, self.broken_off = round_, time.time(), True

    def aggregated(self, model: Any) -> None:
        if model is not None:
            self.model, self.updated = model, True
            self._releases += 1

    def begin_evaluation(self, model: Any) -> None:
        self._save(model, evaluated=False)

    def end_round(self, model: Any = None) -> None:
        if self._round is not None:
            if self._timer:  # first, or a kill between the two would lose the round's record
                self._timer.end_round()
            self._save(model, evaluated=True)
        self.broken_off = False

    def finish(self) -> None:
        """The loop has returned."""
        self.go_on()
        self.end_round()
        if self._round is None:
            _log.warning("BoFL has saved no checkpoint, since the strategy never called its configure_train")

    def close(self) -> None:
        self._folder.close()

    def _follow_strategy(self) -> None:
        """It begins at the first step, since a strategy's own `start` may set attributes before that."""
        if not self._state.following:
            self._state.follow()
            if self._resumed:  # at once too, lest its own loop take an early round for its best so far
                self._restore_strategy(self._resumed)
            else:
                self._charge_lost_releases()

    def _restore_strategy(self, saved: Checkpoint) -> None:
        try:
            self._state.restore(saved.document["strategy"], saved.blobs)
        except Exception as error:  # such as an accountant's, whose budget is another
            raise CheckpointError(
                f"the strategy does not take its state from {self._folder.path}: {error!r}"
            ) from error

    def _charge_lost_releases(self) -> None:
        if (lost := self._folder.releases - self._releases) > 0:
            chance.charge_lost_releases(self._strategy, lost)
            self._releases += lost

    def _load(self, rounds: int | None) -> Checkpoint | None:
        path = self._folder.path
        if (saved := self._folder.load()) is None:
            _log.info("BoFL begins at round 1, and saves each round in %s", path)
            return None
        if how := difference(saved.document["identity"], self.identity):
            advice = "Give this job another folder, or empty that one to begin anew"
            raise CheckpointError(f"the checkpoint in {path} is of another job: {how}. {advice}")
        done, evaluated = saved.position
        if rounds is not None and rounds < done:
            raise CheckpointError(f"the checkpoint in {path} is of round {done}, and this job has only {rounds} rounds")
        if evaluated and rounds == done:
            _log.warning("BoFL trains nothing: %s holds this job's %d rounds. Empty it to begin anew.", path, done)
        else:
            step = f"round {done + 1}" if evaluated else f"the evaluation of round {done}"
            _log.info("BoFL goes on with %s, from %s. Flower's log first shows the saved rounds.", step, path)
        return saved

    def _save(self, model: Any, *, evaluated: bool) -> None:
        if self._round is None or not self._saving or (self.position and self.position >= (self._round, evaluated)):
            return
        self.position, self.model = Position(self._round, evaluated), self.model if model is None else model
        try:
            try:
                self._folder.save(self.position, *self._contents())
            finally:  # after the save, or a kill during it would count a model that never went out
                if self._releases != self._folder.releases:
                    self._folder.releases = self._releases
        except Exception as error:  # a full disk, or a fault in the user's `state_dict`: training never suffers
            if repr(error) != self._failure:
                _log.warning("BoFL cannot save in %s, and the job goes on without: %r", self._folder.path, error)
            self._failure = repr(error)
        else:
            if self._failure:
                _log.info("BoFL saves checkpoints again, from round %d", self._round)
            self._failure = ""

    def _contents(self) -> tuple[dict[str, Any], Blobs]:
        blobs = dict(self._output_blobs)
        document = {
            "identity": self.identity,
            "began_at": self._began_at,
            "updated": self.updated,
            "clients": self.clients,
            "releases": self._releases,
            "model": encode(self.model, blobs),
            "strategy": self._state.save(blobs),
            "configs": encode(self.configs.changes(), blobs),
            "random": encode(chance.random_state(self._strategy), blobs),
            "outputs": self._outputs,
            "output_blobs": list(self._output_blobs),
            "fleet": self._fleet.state(),
            "report": self._past.save(blobs),
        }
        return document, blobs
