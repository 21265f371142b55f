"""Times accelerated LoRA layers beside PEFT's own. See --help."""

from lora_mcts.tools.benchmark_layers import main

if __name__ == "__main__":
    raise SystemExit(main())
