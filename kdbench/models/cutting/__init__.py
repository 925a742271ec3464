"""Cuts a narrow student from a fine-tuned teacher, with a start that works before any training.

`calibration` watches the teacher on some texts. `spaces` chooses what the student keeps of each of its
vectors, and `blocks` which of its blocks. `fitting` then fits each of the student's matrices in turn.
"""
