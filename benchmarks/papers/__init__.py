"""The papers' figures, on the product's code. Each module has `draw_figure(path, quick)`."""
