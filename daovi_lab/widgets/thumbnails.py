"""Small copies of a clip's frames, for reaching any of them at once."""

from io import BytesIO
from threading import Condition, Thread
from weakref import WeakValueDictionary

import numpy as np
from PIL import Image

from .._support.errors import InputError
from ..media import Footage, Frame
from ..show.pictures import jpeg, shrunk

MAX_WIDTH = 1024
MAX_FRAMES = 20_000  # at about 100 kB each

_videos: "WeakValueDictionary[object, Thumbnails]" = WeakValueDictionary()


class Thumbnails:
    """Reads the clip in the background, so that work on its first frames can start."""

    def __init__(self, footage: Footage) -> None:
        if footage.count > MAX_FRAMES:
            raise InputError(f"the studio takes up to {MAX_FRAMES:,} frames, not {footage.count:,}: cut the clip first")
        self.footage, self.files, self._progress = footage, list[bytes](), Condition()
        self._fault: Exception | None = None
        Thread(target=self._read, daemon=True).start()
        height, width = self.frame(0).shape[:2]
        self.size = (height, width)

    @classmethod
    def of(cls, footage: Footage) -> "Thumbnails":
        """A video is read once, however often the cell that opens it is run."""
        if footage.kind != "video" or footage.path is None:
            return cls(footage)
        file = footage.path.stat()
        key = (footage.path.resolve(), file.st_mtime_ns, file.st_size, footage.size)
        thumbnails = _videos[key] = _videos.get(key) or cls(footage)
        return thumbnails

    def _read(self) -> None:
        try:
            # A whole fraction of the size is the quickest to shrink to.
            height, width = (side // max(self.footage.size[1] // (MAX_WIDTH * 7 // 8), 1) for side in self.footage.size)
            for picture in self.footage.pictures():
                file = jpeg(shrunk(picture.small((height, width)), MAX_WIDTH), 92)
                with self._progress:
                    self.files.append(file)
                    self._progress.notify_all()
        except Exception as fault:  # raised again for whoever waits for a frame
            with self._progress:
                self._fault = fault
                self._progress.notify_all()

    def ready(self, index: int) -> bool:
        """Whether `file` would answer without waiting."""
        return index < len(self.files) or self._fault is not None

    def file(self, index: int) -> bytes:
        """A frame as a JPEG file."""
        with self._progress:
            self._progress.wait_for(lambda: self.ready(index))
        if index >= len(self.files) and self._fault:
            raise self._fault
        return self.files[index]

    def frame(self, index: int) -> Frame:
        return np.asarray(Image.open(BytesIO(self.file(index))))
