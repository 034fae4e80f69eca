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
#: The modes of more than 8 bits, in which Pillow can resize.
_DEEP_MODES = {"I;16": "<u2", "I": "i4", "F": "f4"}
_ORIENTATION, _BITS_PER_SAMPLE, _SAMPLE_FORMAT = 274, 258, 339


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


def _check_depth(image: Any) -> None:
    """Pillow has no mode for deep colour or for some integers, and decodes them into a narrower one."""
    if not getattr(image, "tile", None):  # It is in memory already.
        return
    bits, is_signed, arguments = 8, False, image.tile[0][3]
    if image.format == "TIFF":
        bits = int(np.max(image.tag_v2.get(_BITS_PER_SAMPLE, 1)))
        is_signed = np.max(image.tag_v2.get(_SAMPLE_FORMAT, 1)) == 2
    elif image.format == "PNG" and ";16" in arguments:
        bits = 16
    elif image.format == "PPM" and image.mode == "RGB" and isinstance(arguments, tuple):
        bits = max(arguments[-1].bit_length(), 8)
    is_deep = image.mode[0] in "IF"
    is_wrapped = is_signed and not is_deep
    if image.mode == "I" and bits == 32 and not is_signed:
        is_wrapped = np.min(image) < 0
    if is_wrapped or bits > (32 if is_deep else 8):
        raise FileFormatError(
            f'its {"signed " * bool(is_signed)}{bits}-bit values do not fit Pillow\'s mode "{image.mode}"; '
            "save the pixels as .npy, or in 8 bits"
        )


def _in_mode(image: Any, mode: str) -> Any:
    """Pillow would clip and round deep values, and gets them wrong in another byte order than its own."""
    mode = "I;16" if mode.startswith("I;16") else mode
    if image.mode != mode and image.mode[0] in "IF":
        values = np.asarray(image)
        with np.errstate(invalid="ignore"):
            narrowed = values.astype(_DEEP_MODES.get(mode, "u1"))
        if not np.array_equal(narrowed, values):
            raise FileFormatError(
                f'mode "{mode}" would clip or round its values; leave mode out, or scale the values to fit'
            )
        image = _pillow().fromarray(narrowed)
    return image if image.mode == mode else image.convert("L" if mode == "I;16" else mode).convert(mode)


def _from_array(values: Any) -> Any:
    image = _pillow().fromarray(values)
    if values.dtype.kind in "iu" and values.dtype != np.uint8 and not np.array_equal(image, values):
        raise FileFormatError(f"Pillow has no mode that holds these {values.dtype} values; give floats")
    return image


def _upright(image: Any) -> Any:
    if image.getexif().get(_ORIENTATION, 1) == 1:
        return image
    return optional_module("PIL.ImageOps", "images", "pillow").exif_transpose(image)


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
    _check_depth(image)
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
        if is_image(image):
            _check_depth(image)
        else:
            image = _decoded(image) if isinstance(image, bytes) else _from_array(image)
        image = _upright(image)
        if image.mode in ("P", "PA"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image = _in_mode(image, (options and options.mode) or image.mode)
        if options and options.size:
            image = image.resize(options.size)
    except FileFormatError:
        raise
    except (AttributeError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise FileFormatError(f"Pillow cannot convert the image ({error})") from None
    values = np.asarray(image)
    # Pillow's true is the byte 255.
    return (
        values.view(np.uint8) > 0 if image.mode == "1" else values
    ), f"{image.width} × {image.height} in mode {image.mode}"


def unwrapped(data: Any) -> tuple[Any, Images | None]:
    """The source itself, and the `Images` around it if there is one."""
    return (data.source, data) if isinstance(data, Images) else (data, None)
