"""BERT-base at a large batch, as a problem for python/benchmark_kernelbench.py.

Nothing is downloaded: the model is built from its config.
"""

import torch
import transformers

BATCH, LENGTH = 256, 128


class Model(torch.nn.Module):
    def __init__(self, config: transformers.BertConfig) -> None:
        super().__init__()
        self.bert = transformers.BertModel(config, add_pooling_layer=False).eval()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.bert(tokens).last_hidden_state
        return states


def get_init_inputs() -> list[transformers.BertConfig]:
    return [transformers.BertConfig()]


def get_inputs() -> list[torch.Tensor]:
    return [torch.randint(transformers.BertConfig().vocab_size, (BATCH, LENGTH))]
