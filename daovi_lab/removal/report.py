"""What a job did."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .pipeline import Finished


@dataclass
class Report:
    """Areas are shares of the sphere, summed over the frames."""

    frames: int = 0
    hole_area: float = 0.0
    invented_area: float = 0.0
    dropped: list[str] = field(default_factory=list)  # what the input had and the output has not
    adapted: float | None = None  # what `adapt` gained on test holes, in dB; a loss is undone
    resumed: int = 0  # frames that an interrupted run had done

    @property
    def seen(self) -> float:
        """The share of the holes that was taken from other frames, or from a plate. The rest is invented."""
        return 1 - self.invented_area / self.hole_area if self.hole_area else 1.0

    def add(self, eyes: Sequence[Finished]) -> None:
        """Count one more frame."""
        self.frames += 1
        self.hole_area += sum(each.area for each in eyes) / len(eyes)
        self.invented_area += sum(each.area * each.invented for each in eyes) / len(eyes)

    def __str__(self) -> str:
        frames = f"{self.frames} frame{'s' * (self.frames != 1)}" + f", resumed after {self.resumed}" * bool(
            self.resumed
        )
        text = f"{frames}; {self.seen:.0%} of the hole was seen in other frames, {1 - self.seen:.0%} invented"
        if self.adapted is not None:
            gained = (
                f"gained {self.adapted:.2f} dB on test holes" if self.adapted > 0 else "did not help, and was undone"
            )
            text += f". Adapting {gained}"
        return f"{text}. Not kept: {', '.join(self.dropped)}" if self.dropped else text
