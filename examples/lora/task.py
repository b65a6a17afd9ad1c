"""A LoRA adapter and a classifier on a frozen MiniLM. Only those two travel."""

import csv
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel, AutoTokenizer

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 32


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        backbone = AutoModel.from_pretrained(BACKBONE)
        adapter = LoraConfig(r=2, target_modules=["query", "value"], layers_to_transform=[5])
        self.encoder = get_peft_model(backbone, adapter)
        self.head = torch.nn.Linear(backbone.config.hidden_size, 4)
        torch.nn.init.zeros_(self.head.weight)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        present = tokens != 0
        # With a four-axis mask, per-row gradients can be computed for many rows at once.
        mask = present[:, None, None]
        states = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return self.head((states * present[..., None]).sum(1) / present.sum(1, keepdim=True))


def load(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    texts = [f"{title} {summary}" for _, title, summary in rows]
    # A fixed length, since padding to the longest text would let one row change the others.
    tokens = AutoTokenizer.from_pretrained(BACKBONE)(
        texts, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    return tokens.input_ids, torch.tensor([int(topic) - 1 for topic, _, _ in rows])
