"""Defaults that the library and the commands share. It imports nothing, so that `flexrel --help` stays quick."""

MODEL = "flexrel-256m"  # in the package's folder shipped/
BACKBONE = "HuggingFaceTB/SmolVLM-256M-Instruct"
DETECTOR = "google/owlvit-base-patch32"
SIGLIP = "google/siglip-base-patch16-224"
DINOV2 = "facebook/dinov2-small"
DESCRIBE_LENGTHS = (2, 4, 7)

# FlexCap's.
ATTRIBUTE_PREFIXES = {
    "colour": "The color is",
    "material": "This is made of",
    "action": "The person is",
    "use": "This is used for",
    "text": "The sign says",
    "title": "The book is called",
    "author": "Written by",
    "setting": "The photo was taken",
    "place": "The photo was taken in",
    "notice": "Notice",
}
