# The first 2 layers of all-MiniLM-L6-v2 (384 wide).
checkpoint: sentence-transformers/all-MiniLM-L6-v2
layers: 2
