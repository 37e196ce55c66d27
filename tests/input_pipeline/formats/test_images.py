import io
import socket
import struct

import av
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from flexrel_jax.inference.inputs import as_image
from flexrel_jax.input_pipeline.formats.image_lists import find_images, readable_images
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, decode_image, image_size, read_upright
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore::UserWarning:PIL")]

GREY = np.linspace(0, 255, 32 * 64).astype(np.uint8).reshape(32, 64)
COLOUR = np.stack([GREY, GREY[::-1], GREY[:, ::-1]], axis=-1)
ORIENTATION, X_RESOLUTION, RESOLUTION_UNIT = 274, 282, 296
TEXT, SHORT = 2, 3


def exif(*entries):
    """Packs (tag, type, count, up to four bytes) entries as they are, which Pillow would not."""
    packed = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + packed + bytes(4)


def turned_by(orientation):
    return ORIENTATION, SHORT, 1, bytes([orientation])


def difference(image, expected):
    return np.abs(np.asarray(image, int) - np.asarray(expected)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_as_pillow_has_it_and_is_applied_once(tmp_path, suffix, orientation):
    path = str(tmp_path / f"a.{suffix}")
    Image.fromarray(COLOUR).save(path, exif=exif(turned_by(orientation)))
    with Image.open(path) as file:
        expected = ImageOps.exif_transpose(file)
    np.testing.assert_array_equal(as_image(read_upright(path)), expected)
    assert image_size(path, apply_exif=True) == expected.size


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("metadata", "quarter_turns"),
    [
        (exif(turned_by(6), (RESOLUTION_UNIT, TEXT, 2, b"2")), -1),
        (exif(turned_by(6), (X_RESOLUTION, TEXT, 3, b"72")), -1),
        (exif(turned_by(6), (X_RESOLUTION, TEXT, 2, b"7"), (RESOLUTION_UNIT, SHORT, 1, b"\2")), -1),
        (exif((ORIENTATION, TEXT, 4, b"top")), 0),
        (exif(turned_by(99)), 0),
        (exif(turned_by(6))[:12], 0),
        (b"Exif\0\0rubbish!", 0),
    ],
    ids=["unit as text", "resolution as text", "refused by Pillow", "text", "out of range", "cut", "rubbish"],
)
def test_bad_exif_never_costs_the_picture(tmp_path, suffix, metadata, quarter_turns):
    path = str(tmp_path / f"a.{suffix}")
    Image.fromarray(COLOUR).save(path, exif=metadata, quality=95)
    image = read_upright(path)
    assert difference(image, np.rot90(COLOUR, quarter_turns)) < 3
    assert image_size(path, apply_exif=True) == image.size
    assert image_size(path, apply_exif=False) == (64, 32)


def test_a_callers_own_image_may_have_bad_exif(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png", exif=exif(turned_by(6), (X_RESOLUTION, TEXT, 3, b"72")))
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(as_image(image), np.rot90(COLOUR, -1))


DEEP = {
    "float32 fractions": lambda levels: (levels / 255).astype(np.float32),
    "float64 fractions": lambda levels: levels / 255,
    "float levels": lambda levels: levels.astype(np.float32),
    "signed floats": lambda levels: (levels / 127.5 - 1).astype(np.float32),
    "metres": lambda levels: (2 + levels / 50).astype(np.float32),
    "not a number": lambda levels: np.where(levels, levels / 255, np.nan).astype(np.float32).clip(0, 1),
    "10 bits": lambda levels: levels.astype(np.uint16) * 4,
    "12 bits": lambda levels: levels.astype(np.uint16) * 16,
    "16 bits": lambda levels: levels.astype(np.uint16) * 257,
    "32 bits": lambda levels: levels.astype(np.int32) * 100_000,
}


@pytest.mark.parametrize("levels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("kind", DEEP)
def test_a_deep_tiff_gives_the_pixels_of_the_8_bit_picture(tmp_path, kind, levels):
    path = str(tmp_path / "a.tif")
    photometric = "rgb" if levels.ndim == 3 else "minisblack"
    tifffile.imwrite(path, DEEP[kind](levels), photometric=photometric, extratags=[(ORIENTATION, SHORT, 1, 6)])
    expected = Image.fromarray(np.rot90(levels, -1)).convert("RGB")
    assert difference(read_upright(path), expected) < (0.01 if kind == "not a number" else 1e-9)
    assert image_size(path, apply_exif=True) == expected.size


def test_12_bit_colour_in_a_png_is_restored_and_a_dark_picture_is_left():
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 32, "rgb48be"
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(DEEP["12 bits"](COLOUR), "rgb48be"))
    np.testing.assert_array_equal(decode_image(bytes(packet), "deep", apply_exif=True), COLOUR)

    file = io.BytesIO()
    Image.fromarray(COLOUR // 20).save(file, "PNG")
    np.testing.assert_array_equal(decode_image(file.getvalue(), "dark", apply_exif=True), COLOUR // 20)


def test_heic_photographs_in_a_folder_are_read_upright_and_a_cut_one_is_counted(tmp_path):
    path = tmp_path / "IMG_1.HEIC"
    pillow_heif.from_pillow(Image.fromarray(COLOUR)).save(path, quality=95, chroma=444, exif=exif(turned_by(6)))
    (tmp_path / "IMG_2.heic").write_bytes(path.read_bytes()[:-200])
    skips = SkipReport()
    ((name, image),) = readable_images(find_images([str(tmp_path)]), skips, "Reading")
    assert name == str(path)
    assert difference(image, np.rot90(COLOUR, -1)) < 3
    assert image_size(name, apply_exif=True) == (32, 64)
    assert skips.counts == {"unreadable image": 1}


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_an_image_over_the_limit_is_refused(dtype):
    file = io.BytesIO()
    tifffile.imwrite(file, GREY.astype(dtype))
    with pytest.raises(UnreadableImage, match="64 x 32 is over the limit"):
        decode_image(file.getvalue(), "large", apply_exif=True, max_pixels=1000)


def test_an_address_is_never_fetched(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.png"
        with pytest.raises(UnreadableImage, match="web address"):
            read_upright(address)
        with pytest.raises(InputError, match="web address"):
            find_images([address])
        (tmp_path / "list.txt").write_text(f"{address}\ndata:image/png;base64,AAAA\n")
        skips = SkipReport()
        assert not list(readable_images(find_images([str(tmp_path / "list.txt")]), skips, "Reading"))
        assert skips.counts == {"unreadable image": 2}
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_name_of_5000_digits_is_an_unreadable_image(tmp_path):
    with pytest.raises(UnreadableImage, match="File name too long") as raised:
        read_upright(f"{tmp_path}/{'9' * 5000}.png")
    assert len(str(raised.value)) < 400


def test_a_list_keeps_files_whose_names_start_with_a_hash_and_drops_comments(tmp_path):
    (tmp_path / "#1 best.png").touch()
    (tmp_path / "# no suffix").touch()
    lines = ["# holiday", "#1 best.png", "", "#lost.jpg", "# no suffix", "# old.jpg", "#", '"b.png"']
    (tmp_path / "list.txt").write_text("\n".join(lines))
    expected = [str(tmp_path / name) for name in ("#1 best.png", "#lost.jpg", "# no suffix", "b.png")]
    assert find_images([str(tmp_path / "list.txt")]) == expected
