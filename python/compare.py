"""Compares the search's strategies on a measured subspace. See --help."""

from lora_mcts.tools.compare import main

if __name__ == "__main__":
    raise SystemExit(main())
