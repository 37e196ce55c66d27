import numpy as np
import pytest

from flexrel_jax.input_pipeline.sources.scene_truth import Verdict


def test_the_scores_are_shares_of_all_figures_captions(evaluate, saved_predictions):
    results = evaluate(tasks="caption_truth,length_compliance").results
    scores = results["caption_truth"]
    figures = [figure for image in saved_predictions("caption_truth") for figure in image["figures"]]
    is_true = np.array([figure["verdicts"] for figure in figures]) == "true"
    assert [scores[f"true_{length}"] for length in range(1, 9)] == pytest.approx(is_true.mean(axis=0))
    assert sum(scores[verdict] for verdict in Verdict) == pytest.approx(1)
    assert 0 < scores["true"] == pytest.approx(is_true.mean())

    written = [len(image["captions"][4].split()) for image in saved_predictions("length_compliance")]
    assert results["length_compliance"]["mean_length_5"] == pytest.approx(np.mean(written))


def test_predictions_are_made_again_by_another_version_or_on_request(evaluate, monkeypatch):
    evaluate(tasks="caption_truth")
    assert "Reused" in evaluate(tasks="caption_truth").err
    assert "Reused" not in evaluate("--fresh", tasks="caption_truth").err
    monkeypatch.setattr("flexrel_jax.evaluation.saved_predictions.__version__", "9.9")
    assert "Reused" not in evaluate(tasks="caption_truth").err
