"""`kdbench doctor`: a tiny run through a sweep's launcher, which examines the machine that it lands on."""
