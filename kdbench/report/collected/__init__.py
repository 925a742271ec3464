"""Results that travel without their store: a CSV file with a row for each run."""
