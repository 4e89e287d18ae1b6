"""How the kernel treats writes to clock files. Rates are in each file's own unit."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Sequence

WORK_QUEUE_SECONDS = 0.003  # from kernel 5.10, a CPU limit shows this long after it is written


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class LimitedClock:
    """A cpufreq policy or a devfreq device, under a governor that goes to its upper limit when busy."""

    def __init__(self, rates: Sequence[int], clock: Callable[[], float], *, old_kernel: bool, cpufreq: bool) -> None:
        self.rates, self._clock, self._old_kernel = rates, clock, old_kernel
        self._delay = WORK_QUEUE_SECONDS if cpufreq and not old_kernel else 0.0
        self._requests = {"min": rates[0], "max": rates[-1]}
        self._stale, self._stale_until = dict(self._requests), 0.0

    def write(self, limit: str, rate: int) -> None:
        wanted = {**self._requests, limit: min(max(rate, self.rates[0]), self.rates[-1])}
        if self._old_kernel and wanted["min"] > wanted["max"]:
            raise failure(errno.EINVAL)
        self._stale = {name: self.read(name) for name in self._requests}
        self._requests, self._stale_until = wanted, self._clock() + self._delay

    def read(self, limit: str) -> int:
        # Where crossed limits are accepted, the upper one wins.
        return self._stale[limit] if self._clock() < self._stale_until else self._effective(limit)

    def rate(self, busy: bool) -> int:
        """A limit between two table entries is rounded up, even the upper one."""
        return next(rate for rate in self.rates if rate >= self._effective("max" if busy else "min"))

    def _effective(self, limit: str) -> int:
        return min(self._requests[limit], self._requests["max"])


class MemoryClock:
    """The BPMP's memory clock, which follows demand unless it is locked and any bandwidth manager is halted."""

    def __init__(self, rates: Sequence[int], *, has_manager: bool) -> None:
        self.rates, self._has_manager = rates, has_manager
        self.cap = rates[-1]
        self.flags = {"locked": 0, "halted": 0}
        self._request = rates[0]

    def request(self, hz: int) -> None:
        self._request = min(next((rate for rate in self.rates if rate >= hz), self.rates[-1]), self.cap)

    def shown_rate(self, busy: bool) -> int:
        """A locked clock echoes the request, whether or not it holds."""
        return self._request if self.flags["locked"] else self.rate(busy)

    def rate(self, busy: bool) -> int:
        if self.flags["locked"] and (self.flags["halted"] or not self._has_manager):
            return self._request
        return self.cap if busy else self.rates[0]
