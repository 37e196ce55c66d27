"""What FlexRel keeps on disk about a model."""
