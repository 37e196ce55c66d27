import numpy as np
import pyarrow.parquet
import pytest

from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import noise_image, read_source

pytestmark = pytest.mark.quick
BOX = [[0.1, 0.25, 0.5, 0.75]]


def table(folder, text, name="boxes.csv"):
    noise_image(folder / "a.jpg")
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,caption,xmin,ymin,xmax,ymax\na.jpg,80,40,dog,8,10,40,30",
        "Image,X1,Y1,X2,Y2,Text\n./a.jpg,8,10,40,30,dog",
        "My boxes\n\nimage;x;y;width;height;caption\na.jpg;8,0;10,0;32,0;20,0;dog",
        "image,x_center,y_center,w,h,caption\na.jpg,24,20,32,20,dog",
        "image_name,bbox_x,bbox_y,bbox_width,bbox_height,image_width,image_height,text\na.jpg,16,20,64,40,160,80,dog",
        """file_name,objects\na.jpg,"{'bbox': [[8, 10, 32, 20]], 'text': ['dog']}" """,
    ],
)
def test_the_columns_names_say_what_the_numbers_are(tmp_path, text):
    (record,) = read_source(table(tmp_path, text))
    assert record.texts == ("dog",)
    np.testing.assert_allclose(record.boxes, BOX)


def test_one_column_of_four_numbers_needs_its_format(tmp_path):
    path = table(tmp_path, 'image,bbox,caption\na.jpg,"[8, 10, 32, 20]",dog')
    with pytest.raises(InputError, match="State box_format"):
        read_source(path)
    np.testing.assert_allclose(read_source(path, box_format="xywh")[0].boxes, BOX)


def test_bad_rows_are_counted_and_a_row_with_no_box_is_the_whole_image(tmp_path):
    rows = ["a.jpg,,,,,a lawn", "a.jpg,8,10,40,,dog", "a.jpg,8,10,40,30,", ",8,10,40,30,dog"]
    skips = SkipReport()
    (record,) = read_source(table(tmp_path, "\n".join(["image,x0,y0,x1,y1,caption", *rows])), skips)
    assert record.boxes.tolist() == [[0, 0, 1, 1]]
    assert skips.counts == {"box that is not four numbers": 1, "empty text": 1, "row with no image": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('image,x,y,w,h,caption\na.jpg,"1,234",0,5,5,dog', "line 2: the comma of '1,234'"),
        ("image,x,y,w,caption\na.jpg,1,2,3,dog", "not all four"),
        ("image,x,y,w,h,remark\na.jpg,1,2,3,4,dog", "text_column"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_source(table(tmp_path, text))


def test_numbered_classes_take_their_names_from_a_list(tmp_path):
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    line = '{"file_name": "a.jpg", "text": "a lawn", "objects": {"bbox": [[8, 10, 32, 20]], "categories": [1]}}'
    (record,) = read_source(table(tmp_path, line, "metadata.jsonl").parent)
    assert record.texts == ("a lawn", "dog")
    assert record.styles.tolist() == [Style.CAPTION, Style.LABEL]


def test_a_parquet_file_may_hold_its_images(tmp_path):
    image = {"bytes": noise_image(tmp_path / "a.png").read_bytes(), "path": None}
    rows = [{"image": image, "objects": [{"bbox": [8, 10, 32, 20], "label": "dog"}]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    (record,) = read_source(tmp_path / "train.parquet")
    assert open_image(record).size == (80, 40)
    np.testing.assert_allclose(record.boxes, BOX)
