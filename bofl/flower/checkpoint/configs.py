"""The `train_config` and `evaluate_config` that a loop hands to a step in every round, and a strategy may change.

As with a strategy's attributes, only what has changed since the job began is state. The rest is as the restarted
program gives it, such as a greater number of rounds.
"""

from __future__ import annotations

from typing import Any, Mapping, MutableMapping


class StepConfigs:
    """Follows each step's config. `saved` is an earlier server's `changes`."""

    def __init__(self, saved: Mapping[str, Mapping[str, Any]]) -> None:
        self._saved = {step: dict(entries) for step, entries in saved.items()}  # until they are put back
        self._first: dict[str, dict[str, str]] = {}  # these two by step
        self._latest: dict[str, Mapping[str, Any]] = {}

    def see(self, step: str, config: Any) -> None:
        """Look at a config before any new step has it. What the loop changes by itself, it also changes again."""
        if isinstance(config, Mapping):
            self._first.setdefault(step, {key: repr(value) for key, value in config.items()})
            for key in self._changed(step, config):
                self._saved.get(step, {}).pop(key, None)

    def follow(self, step: str, config: Any) -> None:
        """A new step is about to get this config. The first such gets back the changes from before the restart."""
        if isinstance(config, MutableMapping):
            self.see(step, config)
            config.update(self._saved.pop(step, {}))
            self._latest[step] = config

    def changes(self) -> dict[str, dict[str, Any]]:
        return {**self._saved, **{step: self._changed(step, config) for step, config in self._latest.items()}}

    def _changed(self, step: str, config: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in config.items() if repr(value) != self._first[step].get(key)}
