import numpy as np
import pytest

from flexrel_jax.training.losses import LossInputs, ending_margin_loss


@pytest.mark.quick
def test_the_ending_loss_asks_for_a_margin_on_either_side():
    probabilities = np.array([[[0.1, 0.3, 0.6], [0.8, 0.1, 0.1], [0.5, 0.3, 0.2]]])
    inputs = LossInputs(*[None] * len(LossInputs._fields))._replace(
        logits=np.log(probabilities), targets=np.array([[2, 0, 0]]), has_target=np.array([[True, True, False]])
    )
    odds_of_right_choice = np.array([9, 4])
    expected = np.log1p(np.exp(2) / odds_of_right_choice).mean()
    assert ending_margin_loss(inputs, end=0, margin=2) == pytest.approx(expected, abs=1e-5)
