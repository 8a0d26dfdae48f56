# Habi at its published size. It wants a GPU.
policy:
  kind: habi
  width: 256
  latent: 256
  candidates: 64
  discount: 0.5
  offline: {rate: 0.0003, steps: 3000, beta: 0.001, kl_target: 5.04, sparsity: 0}
