"""Photos taken seconds apart: tie points, and a bundle adjustment of their poses and marks."""
