"""Monte Carlo studies and the bootstrap."""
