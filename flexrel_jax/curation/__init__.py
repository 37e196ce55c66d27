"""Making training data: localized captions, anonymous captions and the image filter."""
