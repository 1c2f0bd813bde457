"""From a model and a series to a solution: parameters, starts, methods and the search."""
