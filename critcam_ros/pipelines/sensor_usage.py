"""Which motion priors and companions a replay used, for its log and its summary."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from critcam_ros.gate.decision import Decision
from critcam_ros.io.frames import Frame
from critcam_ros.io.sources import Source
from critcam_ros.sensors.status import PriorState, SensorStatus

MIN_FAULT_FRACTION = 0.1  # of the frames; a fault in fewer is listed in the summary, without a warning


class SensorUsage:
    """Counts the states of each sensor. The topics that could be priors and are not are logged at once."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._state_counts: dict[str, Counter[PriorState]] = defaultdict(Counter)
        self._accepted_count = 0
        self._companion_counts = Counter(dict.fromkeys(source.companion_topics, 0))  # of the accepted frames
        for note in source.unused_topic_notes:
            source.warn(note)

    def count_results(self, results: Iterable[tuple[Frame, Decision]]) -> Iterator[tuple[Frame, Decision]]:
        """Yield `results` unchanged. At their end, warn of each frequent fault and each missing companion."""
        for frame, decision in results:
            for status in decision.sensors:
                self._state_counts[status.sensor][status.state] += 1
            if decision.accepted:
                self._accepted_count += 1
                self._companion_counts.update(companion.topic for companion in frame.companions)
            yield frame, decision
        for sensor, counts in self._state_counts.items():
            for state, count in counts.items():
                if state != PriorState.OK and count >= MIN_FAULT_FRACTION * counts.total():
                    self._source.warn(
                        f"in {count} of {counts.total()} frames, {SensorStatus(sensor, state).describe()}"
                    )
        for topic, count in self._companion_counts.items():
            if missing_count := self._accepted_count - count:
                self._source.warn(
                    f"{topic} has no image near {missing_count} of {self._accepted_count} accepted frames"
                )

    def summarize(self) -> dict[str, str]:
        """Return the summary's lines by label, without those that would be empty."""
        priors = (
            f"{sensor} ({', '.join(f'{state} {count:,}' for state, count in counts.most_common())})"
            for sensor, counts in self._state_counts.items()
        )
        lines = {
            "Priors": ", ".join(priors),
            "Companions": ", ".join(self._companion_counts),
            "Topics": ". ".join(self._source.unused_topic_notes),
        }
        return {label: text for label, text in lines.items() if text}
