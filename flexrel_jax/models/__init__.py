"""FlexRel as a Flax module, and the blocks that it is built from."""
