"""A multilayer perceptron that reads the last few bars, trained by gradient or, after Andrey Dik, by search."""
