"""Records, boxes, images, text and batches. Knows nothing of the model; internal to FlexRel."""
