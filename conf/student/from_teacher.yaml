# The bottom layers of the fine-tuned teacher, with its embeddings and its head.
from_teacher: true
layers: half
