"""What a report says: its tables, notes and figures, by section."""
