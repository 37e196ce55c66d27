"""OWL-ViT and OWLv2, the detectors that find a box for a phrase."""
