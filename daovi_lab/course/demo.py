"""The demo: take a tripod and a passer-by out of a generated clip."""

from pathlib import Path

from .. import media, scenes, show, sphere
from .._support.outputs import claim_folder
from ..masks import write_masks
from ..removal import inpaint

FRAMES, WIDTH = 48, 640
RATE = 30  # frames a second
VIDEOS = ("before_after.mp4", "before.mp4", "after.mp4")


def demo_film(frames: int = FRAMES, width: int = WIDTH, seed: int = 5) -> scenes.Film:
    """A walk across a square, with the true background and a mask of the tripod, a passer-by and their shadows."""
    return scenes.film(scenes.make_scene(seed, "walk", "sunset", frames / RATE), frames, width, RATE)


def run_demo(folder: Path, *, overwrite: bool = False, progress: bool = False) -> str:
    """Write the `VIDEOS` and the masks into a folder, and say how it went."""
    names = [*VIDEOS, *(f"masks/{index:04}.png" for index in range(FRAMES))]
    with claim_folder(folder, names, overwrite=overwrite, shared=True) as claim:
        film = demo_film(FRAMES, WIDTH)
        result = inpaint(film.frames, film.holes, grow=0.6, progress=progress)
        sheet, before, after = (claim.draft / name for name in VIDEOS)
        show.comparison_video(result, sheet, WIDTH)
        result.save(after)
        media.write_footage(zip(result.before, result.holes, strict=True), before, result.source)
        write_masks(film.holes.numpy(), claim.draft / "masks", result.source)

    errors = (
        sphere.ws_psnr(clip, film.clean, where=film.holes).mean()
        for clip in (film.frames, media.to_tensor(result.after))
    )
    return (
        f"Removed a tripod and a passer-by from {result.report}.\n"
        "Against the true background, the hole went from {:.1f} dB to {:.1f} dB.\n".format(*errors)
        + f"Watch {folder / sheet.name}. The 360° clips and the masks are beside it."
    )
