"""Models that serve only the paper's pipeline, behind the tracker's common interfaces."""
