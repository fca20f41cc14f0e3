"""Single real views against a photogrammetric reference and against surveyed marks."""
