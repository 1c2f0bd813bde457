"""The verbs that users call, and the `Fit` that they return."""
