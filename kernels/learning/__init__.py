"""Learning by gradient, on either device: layers, Adam, and what is built from them."""
