"""Folders of images, columns of encoded images, and `qdp.Images`."""

import io
import pickle
import struct
import threading
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import qdp
from testing.samples import assert_states, joined

PIXELS = np.random.default_rng(0).integers(1, 256, (12, 4, 6, 3), np.uint8)
ROWS = PIXELS.reshape(12, -1)
CLASSES = ["cat"] * 5 + ["dog"] * 7


def encoded(image, kind="PNG", **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file := io.BytesIO(), kind, **options
    )
    return file.getvalue()


def rows_of(data, **options):
    batches = [*qdp.QuantumDataLoader().backend("cpu").dtype("float64").source(data, **options).rows()]
    return np.concatenate(batches)


def hugging_face_table(images):
    return pa.table(
        {"image": [image and {"bytes": image, "path": None} for image in images], "label": range(len(images))}
    )


@pytest.fixture
def folder(tmp_path):
    for number, (image, name) in enumerate(zip(PIXELS, CLASSES, strict=True)):
        (tmp_path / "set" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name / f"{number:02}.{'PNG' if number % 2 else 'png'}").write_bytes(
            encoded(image)
        )
    (tmp_path / "set" / "README.txt").write_text("Cats and dogs\n")
    (tmp_path / "set" / "cat" / "._00.png").write_text("macOS")
    return tmp_path / "set"


@pytest.fixture(params=["folder", "struct", "binary", "table", "paths", "pictures"])
def source(request, folder, tmp_path):
    table, path = hugging_face_table([*map(encoded, PIXELS)]), tmp_path / "images.parquet"
    if request.param == "binary":
        table = pa.table({"label": range(12), "png": [*map(encoded, PIXELS)]})
    pq.write_table(table, path, row_group_size=5)
    return {
        "folder": folder,
        "table": qdp.Images(table),
        "paths": qdp.Images(sorted(folder.glob("*/[0-9]*"))),
        "pictures": qdp.Images([*map(Image.fromarray, PIXELS)]),
    }.get(request.param, path)


def test_every_call_takes_images(engine, source):
    assert_states(engine.encode_batch(source), "amplitude", ROWS)
    assert np.array_equal(joined(engine.stream(source, batch_size=5)), engine.encode(source).to_numpy())
    assert np.allclose(engine.measure(source), engine.measure(ROWS), atol=1e-6)
    assert np.allclose(qdp.fidelity_kernel(source, engine=engine), qdp.fidelity_kernel(ROWS), atol=1e-5)
    assert_states(qdp.QdpEngine(backend="pytorch").encode_batch(source), "amplitude", ROWS)


def test_resizing_and_converting(source):
    wrapped = qdp.Images(getattr(source, "source", source), size=(3, 2), mode="L")
    expected = [np.ravel(Image.fromarray(image).convert("L").resize((3, 2))) for image in PIXELS]
    assert np.array_equal(rows_of(wrapped), expected)
    assert np.array_equal(rows_of(pickle.loads(pickle.dumps(wrapped))), expected)


@pytest.mark.parametrize("buffer_rows", [None, 4])
@pytest.mark.parametrize("kind", ["folder", "parquet"])
def test_labels_stay_with_their_rows_in_shuffled_shards(backend, folder, kind, buffer_rows):
    pq.write_table(hugging_face_table([*map(encoded, PIXELS)]), path := folder.parent / "a.parquet")
    data, name, labels = (folder, "folder", CLASSES) if kind == "folder" else (path, "label", range(12))
    seen = []
    for rank in range(2):
        loader = qdp.QuantumDataLoader(batch_size=4).backend(backend).source(data, labels=name)
        for rows, own in loader.shuffle(buffer_rows).shard(rank, 2).rows():
            places = [ROWS.tolist().index(row) for row in rows.tolist()]
            assert own.tolist() == [labels[place] for place in places]
            seen += places
    assert sorted(seen) == [*range(12)] != seen


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "I;16", "JPEG", "BMP"])
def test_the_pixels_are_pillows(tmp_path, mode):
    image, kind = Image.fromarray(PIXELS[0]), mode if mode in ("JPEG", "BMP") else "PNG"
    if mode == "I;16":
        image = Image.fromarray(PIXELS[0, ..., 0].astype(np.uint16) * 200)
    (path := tmp_path / f"a.{kind}").write_bytes(
        encoded(image.convert(mode) if kind == "PNG" else image, kind)
    )
    with Image.open(path) as stored:
        expected = np.array(stored.convert("RGB") if mode == "P" else stored).ravel().tolist()
    assert rows_of(path).tolist() == [expected]


def flipped_bit():
    data = bytearray(encoded(PIXELS[0], compress_level=0))
    data[-30] ^= 1
    return bytes(data)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (encoded(PIXELS[0].reshape(6, 4, 3)), "4 × 6 in mode RGB, but the first is 6 × 4.*qdp.Images"),
        (encoded(PIXELS[0, ..., 0]), "mode L.*qdp.Images"),
        (encoded(PIXELS[0])[:-40], "damaged"),
        (flipped_bit(), "damaged"),
        (b"<html>", "damaged"),
        (encoded(PIXELS[0], save_all=True, append_images=[Image.fromarray(PIXELS[1])]), "several frames"),
        (encoded(np.zeros((11, 10), np.uint8)), "Pillow's limit of 100"),
        (encoded(np.zeros((100, 100), np.uint8)), "Pillow's limit of 100"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_image_is_named(engine, folder, monkeypatch, image, message):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    (folder / "dog" / "08.png").write_bytes(image)
    pq.write_table(
        hugging_face_table([*map(encoded, PIXELS[:8]), image]), path := folder.parent / "a.parquet"
    )
    for data, name in ((folder, r"08\.png"), (path, r"a\.parquet")):
        with pytest.raises(qdp.QdpError, match=f"{name}: row 8: .*{message}"):
            engine.encode(data)
        with pytest.raises(qdp.QdpError, match=f"{name}: .*{message}"):
            [*qdp.QuantumDataLoader().backend(engine.backend).source(data).shuffle(4)]


def test_an_image_without_a_state_is_named(engine, folder):
    (folder / "dog" / "08.png").write_bytes(encoded(0 * PIXELS[0]))
    for call in (engine.encode, lambda data: [*qdp.QuantumDataLoader().source(data).shuffle(4)]):
        with pytest.raises(qdp.InvalidInputError, match=r"08\.png: row 8"):
            call(folder)


def test_parquet_files_whose_images_differ(cpu, tmp_path):
    for name, image in (("a", PIXELS[0]), ("b", PIXELS[0].reshape(6, 4, 3))):
        pq.write_table(hugging_face_table([encoded(image)]), tmp_path / f"{name}.parquet")
    with pytest.raises(qdp.InvalidInputError, match=r"b\.parquet.*qdp\.Images"):
        cpu.encode(tmp_path)
    assert len(cpu.encode(qdp.Images(tmp_path, size=(2, 2)))) == 2


def test_other_bytes_are_no_images(cpu, tmp_path):
    pq.write_table(pa.table({"id": [b"a"], "x": [1.0]}), path := tmp_path / "a.parquet")
    with pytest.raises(qdp.UnsupportedTypeError, match=r'"id".*choose others with columns'):
        cpu.encode(path)
    assert len(cpu.encode(path, columns="x")) == 1


def test_a_null_image(cpu, tmp_path):
    pq.write_table(hugging_face_table([None, encoded(PIXELS[0])]), path := tmp_path / "a.parquet")
    with pytest.raises(qdp.InvalidInputError, match=r"row 0.*null"):
        cpu.encode(path)
    [rows] = qdp.QuantumDataLoader().backend("cpu").source(path).null_handling("fill_zero").rows()
    assert rows.tolist() == [[0] * 72, ROWS[0].tolist()]


def test_what_is_refused(cpu, folder):
    np.save(array := folder.parent / "a.npy", ROWS)
    pq.write_table(pa.table({"x": [1.0]}), table := folder.parent / "a.parquet")
    (deep := folder.parent / "deep.png").write_bytes(encoded(np.full((2, 2), 300, np.uint16)))
    for call, message in [
        (lambda: qdp.Images(folder, size=8), "width, height"),
        (lambda: qdp.Images(folder, mode="grey"), "mode must be"),
        (lambda: cpu.encode(qdp.Images(array, mode="L")), "not NumPy"),
        (lambda: cpu.encode(qdp.Images(table, mode="L")), "column of encoded images"),
        (lambda: cpu.encode(qdp.Images(deep, mode="L")), "would clip"),
        (lambda: cpu.encode(folder, columns="x"), "no columns"),
        (lambda: rows_of(folder, labels="label"), '"folder"'),
        (lambda: rows_of(folder / "cat", labels="folder"), "no subfolder"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_images_beside_a_table_count_only_when_asked_for(cpu, folder):
    (folder / "metadata.csv").write_text("a,b\n3,4\n")
    assert (len(cpu.encode(folder)), len(cpu.encode(qdp.Images(folder)))) == (1, 12)


def test_several_threads_decode(cpu, folder, monkeypatch):
    both, opened = threading.Barrier(2, timeout=20), Image.open

    def meeting(file, **options):
        if file.getvalue() in (encoded(PIXELS[1]), encoded(PIXELS[11])):
            both.wait()
        return opened(file, **options)

    monkeypatch.setattr(Image, "open", meeting)
    assert_states(cpu.encode(folder), "amplitude", ROWS)


DEEP = np.arange(24, dtype=np.uint16).reshape(4, 6) * 2500


def saved_rows(tmp_path, contents, **options):
    (tmp_path / "a.png").write_bytes(contents)
    return rows_of(qdp.Images(tmp_path, **options))[0]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_an_image_is_turned_as_its_orientation_says(tmp_path, kind):
    exif = Image.Exif()
    exif[274] = 6
    contents, upright = encoded(PIXELS[0], kind, exif=exif, lossless=True), np.rot90(PIXELS[0], -1).ravel()
    assert np.array_equal(saved_rows(tmp_path, contents), upright)
    assert np.array_equal(rows_of(qdp.Images([Image.open(io.BytesIO(contents))]))[0], upright)


@pytest.mark.parametrize("mode", [None, "F", "I", "I;16", "I;16B"])
def test_a_big_endian_tiff_is_resized_as_its_values_are(tmp_path, mode):
    contents = encoded(Image.frombytes("I;16B", (6, 4), DEEP.astype(">u2").tobytes()), "TIFF")
    expected = np.asarray(Image.fromarray(DEEP.astype(np.float32)).resize((3, 2))).ravel()
    np.testing.assert_allclose(saved_rows(tmp_path, contents, size=(3, 2), mode=mode), expected, atol=1)


def deep_colour_png():
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header, pixels = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), zlib.compress(b"\0\1\2\3\4\5\6")
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("contents", "mode", "message"),
    [
        (encoded((DEEP / 65535).astype(np.float32), "TIFF"), "L", "clip or round"),
        (encoded((DEEP / 65535).astype(np.float32), "TIFF"), "I", "clip or round"),
        (encoded(-DEEP.astype(np.int32), "TIFF"), "RGB", "clip or round"),
        (encoded(DEEP.astype(np.int32) * 2, "TIFF"), "I;16", "clip or round"),
        (encoded(DEEP.astype(np.int32) + 2**30 + 1, "TIFF"), "F", "clip or round"),
        (deep_colour_png(), None, "16-bit"),
        (b"P6 1 1 65535 \1\2\3\4\5\6", None, "16-bit"),
    ],
    ids=range(7),
)
def test_values_are_never_narrowed(tmp_path, contents, mode, message):
    with pytest.raises(qdp.FileFormatError, match=message):
        saved_rows(tmp_path, contents, mode=mode)


def test_deep_values_that_fit_are_converted(tmp_path):
    contents = encoded(PIXELS[0, ..., 0].astype(np.float32), "TIFF")
    assert np.array_equal(saved_rows(tmp_path, contents, mode="L"), PIXELS[0, ..., 0].ravel())


def test_no_image_of_a_folder_is_skipped(tmp_path):
    for name in ("a.jpg", "b.jfif"):
        (tmp_path / name).write_bytes(encoded(PIXELS[0], "JPEG"))
    assert len(rows_of(tmp_path)) == 2
    (tmp_path / "c.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(qdp.FileFormatError, match=r"c\.HEIC.*format is not known"):
        rows_of(tmp_path)
