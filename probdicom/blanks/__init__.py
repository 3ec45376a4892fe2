"""How the rows to predict differ from the labelled ones, and what follows for their intervals."""
