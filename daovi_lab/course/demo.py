"""The demo: take a tripod and a passer-by out of a generated clip."""

from pathlib import Path

from .. import media, scenes, show, sphere
from .._support.errors import check_folder
from ..masks import write_masks
from ..removal import inpaint

FRAMES, WIDTH = 48, 640
RATE = 30  # frames a second
OUTPUTS = ("before_after.mp4", "before.mp4", "after.mp4", "masks")


def demo_film(frames: int = FRAMES, width: int = WIDTH, seed: int = 5) -> scenes.Film:
    """A walk across a square, with the true background and a mask of the tripod, a passer-by and their shadows."""
    return scenes.film(scenes.make_scene(seed, "walk", "sunset", frames / RATE), frames, width, RATE)


def run_demo(folder: Path, *, overwrite: bool = False, progress: bool = False) -> str:
    """Write the `OUTPUTS` into a folder, and say how it went."""
    check_folder(folder)
    sheet, before, after, masks = (folder / name for name in OUTPUTS)
    for path in (sheet, before, after, masks):
        media.check_output(path, [], overwrite=overwrite)

    film = demo_film(FRAMES, WIDTH)
    result = inpaint(film.frames, film.holes, grow=0.6, progress=progress)
    show.comparison_video(result, sheet, WIDTH)
    result.save(after, overwrite=overwrite)
    media.write_footage(zip(result.before, result.holes, strict=True), before, result.source)
    write_masks(film.holes.numpy(), masks, result.source)

    errors = (
        sphere.ws_psnr(clip, film.clean, where=film.holes).mean()
        for clip in (film.frames, media.to_tensor(result.after))
    )
    return (
        f"Removed a tripod and a passer-by from {result.report}.\n"
        "Against the true background, the hole went from {:.1f} dB to {:.1f} dB.\n".format(*errors)
        + f"Watch {sheet}. The 360° clips and the masks are beside it."
    )
