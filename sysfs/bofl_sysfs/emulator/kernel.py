"""How the kernel treats writes to clock files. Rates are in each file's own unit."""

import errno
from collections.abc import Callable, Sequence

from bofl_sysfs.emulator.workload import Activity
from bofl_sysfs.files import failure

WORK_QUEUE_SECONDS = 0.003  # from kernel 5.4, a CPU limit shows this long after it is written


class LimitedClock:
    """A cpufreq policy or a devfreq device, whose governor asks for one of `demands`, within the limits.

    An old kernel is 4.9, as its sources read. Any other is 6.1, to which tests/installs/kernel compares this.
    """

    def __init__(
        self,
        rates: Sequence[int],
        limits: tuple[int, int],
        clock: Callable[[], float],
        *,
        old_kernel: bool,
        cpufreq: bool,
        listed: bool = True,
    ) -> None:
        """`listed` is False for a driver with no table, whose `rates` are the hardware's own steps."""
        self.rates, self._clock, self._old_kernel, self._cpufreq = rates, clock, old_kernel, cpufreq
        self._rounds_to_table = cpufreq and listed and not old_kernel
        self.unit_hz = 1000 if cpufreq else 1
        self.floor, self.cap = 0, rates[-1]  # the kernel's own requests, as for heat
        self.online = True
        self.demands: dict[Activity, float] = {}
        self._delay = WORK_QUEUE_SECONDS if cpufreq and not old_kernel else 0.0
        self._requests = dict(zip(("min", "max"), limits, strict=True))  # user space's, which no file shows
        self._stale, self._stale_until = dict(self._requests), 0.0

    def write(self, limit: str, rate: int) -> None:
        if not self.online:
            raise failure(errno.EINVAL if self._old_kernel else errno.EBUSY)
        if not self._cpufreq and limit == "max":
            rate = rate or self.rates[-1]
        if not (self._cpufreq or self._old_kernel):  # a request is in kHz, rounded outwards
            rate += -rate % 1000 if limit == "max" else -(rate % 1000)
        wanted = {**self._requests, limit: rate}
        if self._old_kernel and self._within_ends(wanted["min"]) > self._within_ends(wanted["max"]):
            raise failure(errno.EINVAL)
        self._stale = {name: self.read(name) for name in self._requests}
        self._requests, self._stale_until = wanted, self._clock() + self._delay

    def read(self, limit: str) -> int:
        if not (self.online or self._old_kernel):
            raise failure(errno.EBUSY)
        return self._stale[limit] if self._clock() < self._stale_until else self._effective(limit)

    def rate(self, activity: Activity) -> int:
        """An old kernel's devfreq rounds the rate up past an upper limit that lies between two entries."""
        upper = self._effective("max")
        wanted = max(self._effective("min"), min(self.demands.get(activity, 0), upper))
        rate = next(rate for rate in self.rates if rate >= wanted)
        return rate if self._old_kernel and not self._cpufreq else min(rate, self._entry_below(upper))

    def _effective(self, limit: str) -> int:
        """The tightest request. Where limits cross, the upper one wins."""
        upper = min(self._requests["max"], self.cap, self.rates[-1])
        upper = self._within_ends(upper) if self._cpufreq else upper
        lower = min(self._within_ends(max(self._requests["min"], self.floor)), upper)
        if self._rounds_to_table:  # with no entry between the limits, both go up to the next
            lower = next(rate for rate in self.rates if rate >= lower)
            upper = max(lower, self._entry_below(upper))
        return upper if limit == "max" else lower

    def _within_ends(self, rate: int) -> int:
        return min(max(rate, self.rates[0]), self.rates[-1])

    def _entry_below(self, limit: int) -> int:
        return max((rate for rate in self.rates if rate <= limit), default=self.rates[0])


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
