"""flower-digits: a Flower / PyTorch app."""
