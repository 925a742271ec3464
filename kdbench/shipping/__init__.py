"""Using a finished student: predictions, exports and GLUE submissions."""
