# Columns of task.train that hold another model's probabilities, logits or scores. teacher.columns names them.
finetune: false
from_table: true
