# Cut from the fine-tuned teacher by measurement. Give student.width, student.ffn or student.layers.
from_teacher: true
pick: measured
