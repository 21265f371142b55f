"""Fits the priors that mcts_cli ships."""
