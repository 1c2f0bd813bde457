"""How a model moves in one step."""
