"""The arrays that the model is given. docs/design.md works through one row of them.

Each type holds NumPy arrays on the host and JAX arrays on a device. The shapes here are those of one image; in a batch
every array has a leading axis of images.
"""

import dataclasses
from typing import Generic, NamedTuple

import numpy as np

from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.masks import whole_box
from flexrel_jax.input_pipeline.vocabulary import AnyArray

NO_SLOT = -1
NO_TARGET = -1
QUERY_TOKENS = 2  # a query's segment is BOX, QUERY


class Regions(NamedTuple, Generic[AnyArray]):
    """The parts of an image that text is about. Each is in a numbered slot, which tokens refer to."""

    boxes: AnyArray  # [slots 4]
    styles: AnyArray  # [slots]: the `Style` of text that is wanted
    masks: AnyArray | None = None  # [slots cells cells]: see `MaskCells`; None if every region fills its box


class Text(NamedTuple, Generic[AnyArray]):
    """Segments of tokens, laid end to end in one or more sequences. Every field is [sequences tokens]."""

    tokens: AnyArray
    slots: AnyArray  # the slot of the region that the token's segment is about, or NO_SLOT for padding
    positions: AnyArray  # counted from the segment's box token, which is at 0
    words_left: AnyArray  # see `count_down`


class Queries(NamedTuple, Generic[AnyArray]):
    """The segments that train the relational head, each with the anonymous caption that it should be near."""

    places: AnyArray  # [queries]: where the QUERY token is, in the flattened tokens
    valid: AnyArray  # [queries]
    text: AnyArray  # [queries text_tokens]: the caption, in the frozen text model's ids
    text_hash: AnyArray  # [queries]: equal for equal captions


class Row(NamedTuple, Generic[AnyArray]):
    """One image's training example."""

    image: AnyArray  # uint8 pixels [size size 3], or a frozen encoder's float16 features [patches width]
    regions: Regions[AnyArray]
    text: Text[AnyArray]
    targets: AnyArray  # [sequences tokens]: the next token, or NO_TARGET where there is no loss
    queries: Queries[AnyArray]


@dataclasses.dataclass(frozen=True)
class RowLayout:
    """The fixed shape of a row, so that one compiled step serves every batch."""

    max_regions: int
    max_region_tokens: int
    token_budget: int  # shared by a row's regions and queries
    queries: int
    query_text_tokens: int
    packed: bool = True  # False gives each segment a sequence of its own
    predicts_length: bool = True
    has_queries: bool = True  # False gives them no slots, and leaves their arrays empty
    mask_share: float = 0.0  # of the regions that have a mask, how many are shown by it and not by their box

    @property
    def slots(self) -> int:
        return self.max_regions + (self.queries if self.has_queries else 0)

    @property
    def token_shape(self) -> tuple[int, int]:
        return (1, self.token_budget) if self.packed else (self.slots, self.max_region_tokens)

    def empty_row(self, image: np.ndarray, pad: int = 0) -> Row[np.ndarray]:
        """A row of this shape that is all padding."""
        regions = Regions(
            boxes=np.tile(np.array(WHOLE_IMAGE, np.float32), (self.slots, 1)),
            styles=np.zeros(self.slots, np.int32),
            masks=np.tile(whole_box(), (self.slots, 1, 1)) if self.mask_share else None,
        )
        text = Text(
            tokens=np.full(self.token_shape, pad, np.int32),
            slots=np.full(self.token_shape, NO_SLOT, np.int32),
            positions=np.zeros(self.token_shape, np.int32),
            words_left=np.zeros(self.token_shape, np.int32),
        )
        queries = Queries(
            places=np.zeros(self.queries, np.int32),
            valid=np.zeros(self.queries, bool),
            text=np.zeros((self.queries, self.query_text_tokens), np.int32),
            text_hash=np.zeros(self.queries, np.uint32),
        )
        return Row(image, regions, text, np.full(self.token_shape, NO_TARGET, np.int32), queries)
