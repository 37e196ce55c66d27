"""Ids are text."""

import pydantic
import pytest

from flexrel_jax.input_pipeline.ids import Id, id_order, json_id

pytestmark = pytest.mark.quick
read_id = pydantic.TypeAdapter(Id).validate_python


def test_a_number_and_its_digits_are_one_id():
    assert {read_id(139), read_id(139.0), read_id("139")} == {"139"}


@pytest.mark.parametrize("text", ["04412", "1_23", "12_3", "+5", "1.0", "٤٢", "9" * 5000])
def test_text_that_resembles_a_number_is_kept_as_it_is_on_the_way_in_and_out(text):
    assert read_id(text) == text
    assert json_id(text) == text


@pytest.mark.parametrize("value", [None, True, 1.5, [1]])
def test_other_values_are_no_ids(value):
    with pytest.raises(pydantic.ValidationError, match="a text or a whole number"):
        read_id(value)


def test_results_files_get_numbers_where_nothing_is_lost():
    assert [json_id(text) for text in ("0", "139")] == [0, 139]


def test_numbers_sort_by_value_and_before_other_ids():
    assert sorted(["b", "10", "a", "9", "09"], key=id_order) == ["09", "9", "10", "a", "b"]
