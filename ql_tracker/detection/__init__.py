"""Object detection: from an image to candidate pixels with covariances."""
