# @package _global_
# What `kdbench compress` trains: soft + lambda_states·kept_states. It reads no label.
# It is made for a student that is narrowed from the teacher, such as student=narrow student.width=256.
temperature: 2
lambda_states: 100

lr: 2e-4
epochs: 6
train:
  warmup: 0.1
  dropout: 0  # the teacher's states regularise instead
  freeze: [embeddings]  # so that words which training never meets keep their place among the others

terms:
  soft:
    weight: 1
    temperature: ${temperature}
  kept_states:
    weight: ${lambda_states}

method:
  optional: [kept_states]  # it needs the teacher's tokenizer
