"""Arrays in, arrays out: indicators, fills, networks, population scoring and search, on the CPU and on CUDA."""
