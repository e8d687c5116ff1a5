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
    quality: str = ""  # the preset that was used; none if each frame was filled alone
    notes: list[str] = field(default_factory=list)  # how the input and the mask were understood, as sentences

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
        frames = "1 frame" if self.frames == 1 else f"{self.frames} frames"
        if self.resumed:
            frames += f", resumed after {self.resumed}"
        if self.hole_area:
            sentences = [
                f"{frames}; {self.seen:.0%} of the hole was seen in other frames, {1 - self.seen:.0%} invented"
            ]
        else:
            sentences = [f"{frames}; the mask marks nothing in them"]
        if self.adapted is not None:
            gain = f"gained {self.adapted:.2f} dB on test holes" if self.adapted > 0 else "did not help, and was undone"
            sentences.append(f"Adapting {gain}")
        if self.quality:
            sentences.append(f"Quality: {self.quality}")
        sentences += self.notes
        if self.dropped:
            sentences.append(f"Not kept: {', '.join(self.dropped)}")
        return ". ".join(sentences)
