"""What the Python API returns for a box."""

import dataclasses
import json
from typing import Any


@dataclasses.dataclass(frozen=True)
class Caption:
    """One caption of one box."""

    box: tuple[float, ...]  # x0, y0, x1, y1 in pixels
    length: int  # the number of words asked for, or chosen by the model
    caption: str
    score: float  # the geometric mean of its tokens' probabilities

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain values, for `json.dumps`."""
        return dataclasses.asdict(self) | {"box": list(self.box)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict())
