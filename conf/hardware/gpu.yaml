# A CUDA GPU, or an error. Add hardware.precision=bf16 for mixed precision.
device: cuda
