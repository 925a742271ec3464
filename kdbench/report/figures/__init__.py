"""The figures of a report. Each is one panel, so that it suits a phone and a column of a paper."""
