"""Single-object tracking from one box, with or without pretrained weights."""
