"""What the server has learnt of one node: how long it needs at top clocks, and when it must return.

No two clocks are assumed to agree. A node says when, on its own clock, its handler returned, and the
server knows when that reply arrived. The difference maps any server time to the moment at which the
node must return for its reply to arrive then. Start-up and queueing on the way there then need no estimate.

Every figure is for the node's coming upload. A past one with another codec is scaled to that by the link's rate.
"""

from __future__ import annotations

import statistics
from collections import deque
from typing import Any, Iterable, Mapping, NamedTuple

from bofl.flower.links import Link, RoundTrip, Upload
from bofl.flower.messages import NodeReport, RoundTimes
from bofl.protocol import CLOCK_DRIFT

REPLIES_KEPT = 5  # the slowest upload among these is planned for, so a slow one is forgotten after as many rounds
MOST_UNPROVEN = 2.0  # times its longest reply, that a node which left work out is believed to need
SLOWDOWN_ROOM = 2.0  # times the last step by which the upload grew, held back in case it grows faster
OVERHEAD_SPREAD = 0.25  # of the overhead, held back for a reply slower than any yet seen


class _Need(NamedTuple):
    """What one round took at top clocks, with the upload that it had."""

    seconds: float
    upload: Upload


class NodeStatistics:
    """One node's latest replies. Its *need* is the seconds from a send to the reply's arrival, at top clocks."""

    def __init__(self) -> None:
        self.answering = True  # its last update was used
        self.present_in = 0  # the last round, by count, that it was chosen for and did not fail in
        self.idle_watts: float | None = None
        self._reported = False  # its last reply came with a sound report
        self._trips: deque[RoundTrip] = deque(maxlen=REPLIES_KEPT)
        self._rounds: deque[list[RoundTimes]] = deque(maxlen=REPLIES_KEPT)
        self._paced: deque[bool] = deque(maxlen=REPLIES_KEPT)
        self._needs: deque[_Need] = deque(maxlen=REPLIES_KEPT)
        self._proven_needs: deque[_Need] = deque(maxlen=REPLIES_KEPT)  # those that rest on the server's clock alone
        self._first_need = 0.0
        self.link = Link()
        self._coming: Upload | None = None  # if compression has a say in it
        self._rate = 0.0  # of the link as it usually is, in seconds a byte

    @property
    def top_seconds(self) -> float:
        """The need, erring low: it falls at once, and rises only when most recent rounds agree."""
        return self._first_need if self.provisional else self.usual_seconds

    @property
    def provisional(self) -> bool:
        """Whether `top_seconds` still leaves out start-up and transfer."""
        return len(self._needs) < 2

    @property
    def usual_seconds(self) -> float:
        """The need, with start-up and transfer even after a first round."""
        return self._usual_seconds(self._coming, self._rate)

    @property
    def safe_seconds(self) -> float | None:
        """The need, erring high, for a deadline that leaves later replies out."""
        bounds = [self.link.bounds(trip) for trip in self._trips] or [(0.0, self._rate)]
        worst = min(least for least, _ in bounds), max(most for _, most in bounds)
        needs = [need.seconds + _longer_by(self._coming, need.upload, *worst) for need in self._needs]
        return statistics.median_high(needs) + self.upload_margin_seconds() if needs else None

    @property
    def timed(self) -> bool:
        """Whether `expected` can be trusted. If not, the node hurries, to be timed."""
        return self.answering and self._reported and bool(self._rounds[-1])

    @property
    def paceable(self) -> bool:
        """Whether it can trade time for energy. With no knob, meter or agent, it takes as long whatever it gets."""
        return any(self._paced)

    @property
    def expected(self) -> list[RoundTimes]:
        """Each of the handler's rounds: its latest time at top clocks, and its longest recent wrap-up."""
        alike = [rounds for rounds in self._rounds if len(rounds) == len(self._rounds[-1])]
        return [RoundTimes(seen[-1].top_seconds, max(one.wrap_up_seconds for one in seen)) for seen in zip(*alike)]

    def sent_at(self, now: float) -> float | None:
        """`now` on the node's clock, early by the slowest recent upload."""
        offsets = [trip.reply_offset - CLOCK_DRIFT * (now - trip.arrived_at) for trip in self._scaled_trips()]
        return now + min(offsets) if offsets else None

    def usual_entry_at(self, now: float) -> float | None:
        """When, on the node's clock, the handler usually begins for a message that is sent `now`."""
        return now + statistics.median_low(trip.entry_offset for trip in self._trips) if self._trips else None

    def upload_margin_seconds(self) -> float:
        """How much slower than any before the next upload may be: by chance, or as a slowing link goes on."""
        trips = self._scaled_trips()
        slowdown = trips[-2].reply_offset - trips[-1].reply_offset if len(trips) > 1 else 0.0
        overhead = min((trip.entry_offset - trip.reply_offset for trip in trips), default=0.0)
        return max(0.0, OVERHEAD_SPREAD * overhead, SLOWDOWN_ROOM * slowdown)

    def seconds_a_byte(self, usual_ratio: float | None) -> float | None:
        """The rate of its uplink, as `Link.usual_rate` has it. None until a reply has been timed."""
        return self.link.usual_rate(self._trips, usual_ratio) if self._trips else None

    def seconds_without_upload(self, seconds_a_byte: float) -> float:
        """The need, less the time to compress the reply and for its bytes to travel at that rate."""
        latest = self._needs[-1].upload if self._needs else Upload(None, 0.0)
        return max(0.0, self._usual_seconds(latest, seconds_a_byte) - latest.seconds(seconds_a_byte))

    def expect(self, upload: Upload, usual_ratio: float | None) -> None:
        """Give every figure for this upload from now on."""
        rate = self.seconds_a_byte(usual_ratio)
        self._coming, self._rate = upload, self._rate if rate is None else rate

    def add_report(self, report: NodeReport | None, trip: RoundTrip | None) -> None:
        """Take in a reply's report, with its round trip if the transport shows when it arrived."""
        self._reported = report is not None
        self._paced.append(report is not None and report.paced)
        if report is None:
            return
        self._rounds.append(report.rounds)
        self.idle_watts = self.idle_watts if report.idle_watts is None else report.idle_watts
        if trip is not None:
            if self._trips and not trip.has_clock_of(self._trips[-1]):
                self._trips.clear()
            self._trips.append(trip)

    def add_need(self, seconds: float, upload: Upload, report: NodeReport | None, could_slow: bool, firm: bool) -> None:
        """Learn from a reply that came after `seconds`. `could_slow` if the node was given time, and kept within it."""
        if not self._needs and report is not None:
            # A first message also fetches data and fills caches, so only its training says what the next will need.
            self._first_need = min(seconds, report.top_seconds)
        if not could_slow:
            self._proven_needs.append(_Need(seconds, upload))
        elif report is None:
            return
        need, ceiling = seconds, max(self._scaled(self._proven_needs, upload, self._rate), default=seconds)
        if report is not None:
            need -= max(0.0, report.train_seconds - report.top_seconds)
            if firm and report.share < 1:  # it left work out for this deadline, and would need more for it all
                need, ceiling = need + report.top_seconds * (1 / report.share - 1), MOST_UNPROVEN * ceiling
        # A node that passed its paced time off as its best would raise each deadline on the one before.
        self._needs.append(_Need(min(max(0.0, need), ceiling), upload))

    def state(self) -> dict[str, Any]:
        """What a restarted server may rely on, as plain data. Its clock may differ, so the round trips are left out."""
        return {
            "answering": self.answering,
            "present_in": self.present_in,
            "idle_watts": self.idle_watts,
            "reported": self._reported,
            "first_need": self._first_need,
            "rounds": list(self._rounds),
            "paced": list(self._paced),
            "needs": list(self._needs),
            "proven": list(self._proven_needs),
            "link": [self._coming, self._rate, self.link.ratio],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.answering, self.present_in, self.idle_watts = state["answering"], state["present_in"], state["idle_watts"]
        self._reported, self._first_need = state["reported"], state["first_need"]
        self._rounds.extend([RoundTimes(*times) for times in rounds] for rounds in state["rounds"])
        self._paced.extend(state["paced"])
        for needs, key in ((self._needs, "needs"), (self._proven_needs, "proven")):
            needs.extend(_Need(seconds, Upload(*upload)) for seconds, upload in state[key])
        coming, self._rate, self.link.ratio = state["link"]
        self._coming = coming and Upload(*coming)

    def _usual_seconds(self, upload: Upload | None, rate: float) -> float:
        needs = self._scaled(self._needs, upload, rate)
        return min(statistics.median_low(needs), needs[-1]) if needs else 0.0

    def _scaled(self, needs: Iterable[_Need], upload: Upload | None, rate: float) -> list[float]:
        """Those needs with another upload. The link may have been faster then, but no upload saves on the training."""
        work = sum(times.top_seconds for times in self._rounds[-1]) if self._rounds else 0.0
        return [max(seconds + _longer_by(upload, then, rate, rate), min(seconds, work)) for seconds, then in needs]

    def _scaled_trips(self) -> list[RoundTrip]:
        """The round trips, had each carried the coming upload as slowly as may be."""
        longer = ((trip, _longer_by(self._coming, trip.upload, *self.link.bounds(trip))) for trip in self._trips)
        return [trip._replace(reply_offset=trip.reply_offset - seconds) for trip, seconds in longer]


def _longer_by(upload: Upload | None, past: Upload, least_rate: float, most_rate: float) -> float:
    """The most seconds that `upload` takes more than a past one, at a rate between those two."""
    if upload is None or upload.codec == past.codec:
        return 0.0
    return max(upload.seconds(rate) - past.seconds(rate) for rate in (least_rate, most_rate))
