"""`lo-train joint`: training `lightocean-large` and `lightocean-edge` on the same batches."""
