"""What the Python API returns for a box."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Caption:
    """One caption of one box."""

    box: tuple[float, ...]  # x0, y0, x1, y1 in pixels
    length: int  # the number of words asked for, or chosen by the model
    caption: str
    score: float  # the geometric mean of its tokens' probabilities
