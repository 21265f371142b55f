"""Fits the search's priors to journals of generated problems. See --help."""

from lora_mcts.tools.priors.train import main

if __name__ == "__main__":
    raise SystemExit(main())
