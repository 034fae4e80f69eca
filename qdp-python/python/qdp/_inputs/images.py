"""Images as rows, through Pillow."""

from __future__ import annotations

import io
import os
import sys
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._arguments import check_version, integer_in_range, optional_module
from qdp._errors import FileFormatError, InvalidInputError
from qdp._inputs.paths import AnchoredPath, CsvFile, anchored, is_path

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PICKLE_VERSION = 1
#: Pillow goes by the contents, and would otherwise try formats that start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_DEEP_MODES = ("I", "F")


def _pillow() -> Any:
    return optional_module("PIL.Image", "images", "pillow")


@dataclass(frozen=True, eq=False)
class Images:
    """Images that are made alike as they are read. It is an input like its source.

    Args:
        source: A folder or pattern of image files, Parquet or a table with a column of encoded images, or a
            data set or list whose items are images or their paths.
        size: (width, height) to resize to, by Pillow's default filter.
        mode: A Pillow mode to convert to first, such as "L" or "RGB".
    """

    source: Any
    _: KW_ONLY
    size: tuple[int, int] | None = None
    mode: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.source, CsvFile | Images):
            raise InvalidInputError(f"the source of Images cannot be a {type(self.source).__name__} object")
        if is_path(self.source):
            self.__dict__["source"] = anchored(self.source)
        if self.size is not None:
            if np.shape(self.size) != (2,):
                raise InvalidInputError(f"size must be (width, height), not {self.size!r}")
            self.__dict__["size"] = tuple(
                integer_in_range("each of size", side, 1, 2**16) for side in self.size
            )
        modes = [mode for mode in _pillow().MODES if mode not in ("P", "PA")]
        if self.mode is not None and self.mode not in modes:
            raise InvalidInputError(f"mode must be one of {', '.join(modes)}, not {self.mode!r}")

    def __getstate__(self) -> dict[str, Any]:
        source = {"path": self.source.__getstate__()} if is_path(self.source) else {"source": self.source}
        return {"version": _PICKLE_VERSION, "size": self.size, "mode": self.mode, **source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("Images", state, _PICKLE_VERSION)
        source = AnchoredPath._restored(state["path"]) if "path" in state else state["source"]
        self.__dict__.update(source=source, size=state["size"], mode=state["mode"])


def is_image(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _opened(encoded: bytes) -> Any:
    pillow = _pillow()
    image = pillow.open(io.BytesIO(encoded), formats=_FORMATS)
    if (limit := pillow.MAX_IMAGE_PIXELS) and image.width * image.height > limit:
        raise pillow.DecompressionBombError
    if image.format == "PNG":  # Decoding alone does not look at its checksums.
        image.verify()
        image = pillow.open(io.BytesIO(encoded), formats=["PNG"])
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise FileFormatError("the image has several frames; save each as an image of its own")
    image.load()
    return image


def _decoded(encoded: bytes) -> Any:
    pillow = _pillow()
    try:
        return _opened(encoded)
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        raise FileFormatError(
            f"the image has more pixels than Pillow's limit of {pillow.MAX_IMAGE_PIXELS}; make it smaller "
            "or, if you trust it, raise PIL.Image.MAX_IMAGE_PIXELS"
        ) from None
    except (FileFormatError, MemoryError):
        raise
    except Exception as error:
        cause = "its format is not known" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise FileFormatError(f"the image is damaged or incomplete ({cause}); replace or remove it") from None


def pixels(image: Any, options: Images | None) -> tuple[NDArray[Any], str]:
    """The values of an image, its path, its bytes or its array, and words for its size and mode."""
    if is_path(image):
        image = Path(os.fsdecode(image)).read_bytes()
    try:
        if not is_image(image):
            image = _decoded(image) if isinstance(image, bytes) else _pillow().fromarray(image)
        if image.mode in ("P", "PA"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        if options and options.mode not in (None, image.mode):
            is_narrowed = image.mode[0] in _DEEP_MODES and str(options.mode)[0] not in _DEEP_MODES
            if is_narrowed and np.max(image) > 255:
                raise FileFormatError(f'mode "{options.mode}" would clip its values to 255; use mode="F"')
            image = image.convert(options.mode)
        if options and options.size:
            image = image.resize(options.size)
    except FileFormatError:
        raise
    except (OSError, TypeError, ValueError) as error:
        raise FileFormatError(f"Pillow cannot convert the image ({error})") from None
    values = np.asarray(image)
    # Pillow's true is the byte 255.
    return (
        values.view(np.uint8) > 0 if image.mode == "1" else values
    ), f"{image.width} × {image.height} in mode {image.mode}"


def unwrapped(data: Any) -> tuple[Any, Images | None]:
    """The source itself, and the `Images` around it if there is one."""
    return (data.source, data) if isinstance(data, Images) else (data, None)
