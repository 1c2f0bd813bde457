"""The compiled core, the fitting verbs and their results."""
