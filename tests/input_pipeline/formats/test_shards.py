import pytest

from flexrel_jax.input_pipeline.formats.shards import shard_writer
from flexrel_jax.input_pipeline.support.files import CannotWrite, as_path
from tests.support.disks import full_disk


@pytest.mark.quick
def test_a_shard_that_does_not_fit_is_named_and_removed(tmp_path):
    path = as_path(tmp_path / "shard-0")
    with pytest.raises(CannotWrite) as raised, full_disk(room=1000), shard_writer(path) as write:
        write(bytes(5000))
    (message,) = str(raised.value).splitlines()
    assert message.startswith(f"{path}: cannot be written")
    assert not list(tmp_path.iterdir())
