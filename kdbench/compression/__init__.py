"""`kdbench compress`: chooses a student's shape and length of training, and hands them to an ordinary run."""
