"""SigLIP, whose image tower is FlexRel's encoder."""
