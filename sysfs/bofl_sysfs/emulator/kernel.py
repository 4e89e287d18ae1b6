"""How the kernel treats writes to clock files. Rates are in each file's own unit."""

import errno
from collections.abc import Callable, Sequence

from bofl_sysfs.emulator.workload import Activity
from bofl_sysfs.files import failure

WORK_QUEUE_SECONDS = 0.003  # from kernel 5.10, a CPU limit shows this long after it is written


class LimitedClock:
    """A cpufreq policy or a devfreq device, whose governor asks for one of `demands`, within the limits."""

    def __init__(
        self,
        rates: Sequence[int],
        limits: tuple[int, int],
        clock: Callable[[], float],
        *,
        old_kernel: bool,
        cpufreq: bool,
    ) -> None:
        self.rates, self._clock, self._old_kernel = rates, clock, old_kernel
        self.unit_hz, self.cap = 1000 if cpufreq else 1, rates[-1]  # the cap is the thermal framework's
        self.demands: dict[Activity, float] = {}
        self._delay = WORK_QUEUE_SECONDS if cpufreq and not old_kernel else 0.0
        self._requests = dict(zip(("min", "max"), limits, strict=True))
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

    def rate(self, activity: Activity) -> int:
        """A limit between two table entries is rounded up, even the upper one."""
        wanted = max(self._effective("min"), min(self.demands.get(activity, 0), self._effective("max")))
        return next(rate for rate in self.rates if rate >= wanted)

    def _effective(self, limit: str) -> int:
        return min(self._requests[limit], self._requests["max"], self.cap)


class MemoryClock:
    """The memory clock in debugfs, which follows demand unless it is locked and any bandwidth manager is halted."""

    obeys_cap = True

    def __init__(self, rates: Sequence[int], *, has_manager: bool) -> None:
        self.rates, self._has_manager = rates, has_manager
        self.unit_hz, self.cap = 1, rates[-1]
        self.flags = {"locked": 0, "halted": 0}
        self.requested = rates[0]
        self.demands: dict[Activity, float] = {}

    def request(self, hz: int) -> None:
        ceiling = self.cap if self.obeys_cap else self.rates[-1]
        self.requested = next((rate for rate in self.rates if hz <= rate < ceiling), ceiling)

    def set_cap(self, hz: int) -> None:
        self.cap = max((rate for rate in self.rates if rate <= hz), default=self.rates[-1])
        self.request(self.requested)

    def shown_rate(self, activity: Activity) -> int:
        """A locked clock echoes the request, whether or not it holds."""
        return self.requested if self.flags["locked"] else self.rate(activity)

    def reachable_rate(self) -> int:
        return self.requested if self.flags["locked"] else self.cap

    def rate(self, activity: Activity) -> int:
        if self.flags["locked"] and (self.flags["halted"] or not self._has_manager):
            return self.requested
        return min(self.cap, next(rate for rate in self.rates if rate >= self.demands.get(activity, 0)))


class OverrideClock(MemoryClock):
    """A Nano's memory clock, whose lock is one more user of the shared bus: NVIDIA's clk.c and clk-cbus-shared.c."""

    obeys_cap = False  # an override outranks every cap, the power mode's too

    def __init__(self, rates: Sequence[int]) -> None:
        super().__init__(rates, has_manager=False)
        self.references = 0

    def enable(self, state: int) -> None:
        """Each 1 takes a reference and each 0 drops one. The lock holds while any is left."""
        self.references = max(0, self.references + (1 if state else -1))
        self.flags["locked"] = int(self.references > 0)
