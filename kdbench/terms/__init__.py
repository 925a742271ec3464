"""Terms: a loss with its layer choice, its own parameters, and its summary of the teacher."""
