"""A multilayer perceptron that reads the last few bars and says long, short or keep, after Andrey Dik."""
