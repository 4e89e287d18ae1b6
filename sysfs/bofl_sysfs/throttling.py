"""Whether the kernel or the hardware holds the clocks below what they are set to."""

import re
from collections.abc import Callable

from bofl_sysfs.files import Files, read_numbers, read_text

THERMAL, HWMON = "/sys/class/thermal", "/sys/class/hwmon"
CUTS_CLOCKS = re.compile(
    r"cpufreq|devfreq-(\d|.*(gpu|mali|dmc))|(cpu|gpu)-balanced"
)  # not the fan, and not a mere alert
HOT_MILLIDEGREES = 95_000  # Orins begin to throttle at 99 C; this covers a board whose cooling devices are unknown
# Between two checks, a second apart at most. A loaded Orin at top clocks is reported to count 28 a second.
ROUTINE_EVENTS, BURST_FACTOR = 100, 4


class Throttling:
    """The signs of throttling in Linux's thermal zones, cooling devices and over-current counters, if any."""

    cuts_clocks = CUTS_CLOCKS
    hot_millidegrees: float = HOT_MILLIDEGREES

    def __init__(self, files: Files) -> None:
        self._files = files
        kinds = {f"{THERMAL}/{name}": read_text(files, f"{THERMAL}/{name}/type") or "" for name in files.names(THERMAL)}
        self._coolers = {f"{one}/cur_state": kind for one, kind in kinds.items() if self.cuts_clocks.search(kind)}
        # The PMIC's zone shows a constant 100 C.
        self._zones = {
            f"{one}/temp": kind for one, kind in kinds.items() if "zone" in one and "pmic" not in kind.lower()
        }
        monitors = [name for name in files.names(HWMON) if read_text(files, f"{HWMON}/{name}/name") == "soctherm_oc"]
        self._counters = [f"{HWMON}/{name}/oc{n}_event_cnt" for name in monitors for n in (1, 2, 3)]
        self._counted = self._most = 0

    def heat(self) -> str | None:
        """The sign that the board is throttling for heat. While it is, the limits' files show that cap."""
        for path, kind in self._coolers.items():
            if any(read_numbers(self._files, path)):
                return f"{kind} is capping its clock"
        for path, kind in self._zones.items():
            for millidegrees in read_numbers(self._files, path):  # none from a sensor that is powered down
                if millidegrees >= self.hot_millidegrees:
                    return f"{kind} is at {millidegrees / 1000:.0f} C"
        return None

    def steady_from_now(self) -> Callable[[], bool]:
        """A check for later: whether the caps for heat have surely not moved since this call."""

        def states() -> list[int] | None:
            """None if the board is hot and no known cooling device is the cause."""
            found = [state for path in self._coolers for state in read_numbers(self._files, path)]
            return found if any(found) or self.heat() is None else None

        before = states()
        return lambda: before is not None and states() == before

    def hottest_celsius(self) -> float | None:
        readings = [millidegrees for path in self._zones for millidegrees in read_numbers(self._files, path)]
        return max(readings) / 1000 if readings else None

    def over_current_events(self) -> int:
        """Their count since boot. Each cuts the clocks for a moment, and no clock file shows it."""
        return sum(count for path in self._counters for count in read_numbers(self._files, path))

    def start_counting(self) -> None:
        """Leave the over-current events so far out of the next `burst`."""
        self._counted = self.over_current_events()

    def burst(self) -> bool:
        """Whether far more over-current events came since the last check than before any earlier one.

        Steady events are part of a setting's cost, so those that go on or recur must not stop learning.
        """
        before, self._counted = self._counted, self.over_current_events()
        usual, self._most = self._most, max(self._most, self._counted - before)
        return self._counted - before > max(ROUTINE_EVENTS, BURST_FACTOR * usual)
