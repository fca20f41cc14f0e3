"""Long flights, killed nodes and a lossy link."""
