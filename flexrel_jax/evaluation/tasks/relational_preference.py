"""How often an embedding puts the same relation nearer than the same look, on drawn triplets."""

from collections.abc import Sequence

from flexrel_jax.evaluation.metrics.bootstrap import mean_estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import Example, NotApplicable, Prediction, Scores
from flexrel_jax.evaluation.tasks.relational_retrieval import RelationalRetrieval, metric_name


class RelationalPreference(RelationalRetrieval):
    """Scores triplets of a query, a look-alike in another relation, and a different look in the same relation."""

    published = {}

    def set_up(self) -> None:
        data = self.config.data.eval
        if data.kind != "scenes" or data.split != "triplets":
            raise NotApplicable("it needs data.eval.kind=scenes and data.eval.split=triplets")
        super().set_up()
        self.protocol = (
            "How often the same relation is nearer than the same look, on shape-colour pairs never trained on."
        )

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        triplets = len(predictions) // 3
        if not triplets:
            raise NotApplicable("it needs three images")
        systems = self._baselines.embeddings(subject, predictions[: 3 * triplets], self._text_embedder(subject))
        margins = {}
        for system, embeddings in systems.items():
            queries = embeddings[0::3]
            look_alikes = embeddings[1::3]
            analogues = embeddings[2::3]
            margins[metric_name("prefers_relation", system)] = (queries * (analogues - look_alikes)).sum(axis=1)

        estimates = mean_estimates({name: margin > 0 for name, margin in margins.items()})
        examples = [_example(triplet, margin) for triplet, margin in enumerate(margins["prefers_relation"])]
        return Scores(estimates, examples)


def _example(triplet: int, margin: float) -> Example:
    """Shows a triplet's query beside the image that the model put nearer."""
    query = 3 * triplet
    if margin > 0:
        return Example(query, margin, lines=["Beside its analogue"], beside=query + 2)
    return Example(query, margin, lines=["Beside its look-alike"], beside=query + 1)
