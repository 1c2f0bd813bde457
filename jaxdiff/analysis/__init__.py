"""What follows from a solution: states, checks, likelihood ratios and derived quantities."""
