"""The round behind a paced loader."""

from __future__ import annotations

import time
from typing import Any

from bofl.hook import arguments, naming
from bofl.hook.round import Round

BETWEEN_BREAKS_SECONDS = 0.5  # a loop that breaks off more often is taking one batch at a time, and will be back


class LoaderRound(Round):
    """What `bofl.paced` needs beyond `Round`: passes, a name from the first batch, and passes that break off."""

    def __init__(self, caller: str, batches: int | None, options: arguments.Options) -> None:
        super().__init__(batches, **options._asdict())
        self._caller = caller  # by now the caller may be a progress bar or a trainer

    def start_passes(self, passes: int) -> None:
        self._begin(passes, named=False)

    def top_batch_seconds(self) -> float | None:
        """A minibatch's time at top clocks, if the agent has run any slower and can still raise them."""
        summary = self._pause_summary or self._ask("peek") or {}
        return summary.get("top_batch_seconds") if summary.get("paced") else None

    def name_after(self, batch: Any, batch_size: Any) -> None:
        if self._task is None:
            self._task = " ".join(filter(None, [self._caller, naming.batch_name(batch, batch_size)]))
            self._report_progress()

    def break_off(self, holding_batch: bool) -> None:
        """The loop left its pass, perhaps for good, so the clocks go back at once unless that keeps happening."""
        if not self._running:
            return
        with self._lock:
            at_once = time.monotonic() - self._announced_at > BETWEEN_BREAKS_SECONDS
            try:
                if at_once:
                    self._catch_up()
            finally:
                self._done += holding_batch
                self.pause()
                if at_once:
                    self._announce_pause(broken=True)
