"""Loads, checks and times a kernel for Y = W X + A (Bᵀ X), the way its grader does."""


class UserError(Exception):
    """A fault in what the user gave. Its message is all that is shown."""
