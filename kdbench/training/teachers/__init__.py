"""Teachers: the sources of the summaries that the terms compare a student with."""
