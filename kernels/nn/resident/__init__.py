"""Fits small networks on the GPU, where a block keeps a member's weights and some rows in shared memory."""
