# A CUDA GPU if there is one, else the CPU.
device: auto
