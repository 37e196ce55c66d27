import numpy as np
import pytest
from etils import epath

from flexrel_jax.evaluation.analogies import read_manifest, run_benchmark
from flexrel_jax.input_pipeline.support.skips import SkipReport


def test_analogies_flag_a_copy_and_keep_text_out_of_formulas(model, scenes):
    rows = [
        "input,instruction,output,generator",
        "00.png,=1+1,00.png,lazy",
        "00.png,x,06.png,good",
        "00.png,x,no.png,good",
    ]
    manifest = epath.Path(scenes / "manifest.csv")
    manifest.write_text("\n".join(rows))
    measures = {"relational": lambda pair: float(np.dot(*model.embed(pair))), "appearance": lambda pair: 0.5}
    summary = run_benchmark(
        read_manifest(manifest, SkipReport()), manifest.parent, measures, manifest.parent, SkipReport()
    )
    assert [(generator["pairs"], generator["copies"]) for generator in summary.values()] == [(1, 1), (1, 0)]
    assert summary["lazy"]["relational"]["mean"] == pytest.approx(1, abs=1e-5)
    assert ",'=1+1," in (scenes / "pairs.csv").read_text()
