"""A report in each file format. A user's text stays text in all of them."""
