"""Pretrains a tiny language model on three corpora, whose weights change halfway.

Each corpus is filtered, tokenised once, and packed. The run is then repeated with two stops, on
other numbers of ranks, and has the same losses. The ranks take turns in this one process.
"""

import tempfile

import numpy as np
import torch

import fastrec

STEPS, GLOBAL_BATCH, LENGTH = 24, 12, 16
WEIGHTS = {0: {"web": 6, "code": 3, "books": 1}, STEPS // 2: {"web": 2, "code": 2, "books": 6}}
FILES = {"web": "web.tfrecord", "code": "code.tfrecord", "books": "books.tfrecord.gz"}

try:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    EOS = tokenizer.eos_token_id

    def tokenise(batch: dict) -> dict:
        return {"tokens": tokenizer([text.decode() for text in batch["text"]])["input_ids"]}

except (ImportError, OSError):  # With no model hub, bytes serve as tokens.
    EOS = 256

    def tokenise(batch: dict) -> dict:
        return {"tokens": [list(text) for text in batch["text"]]}


def is_long_enough(batch: dict) -> list[bool]:
    return [len(text) >= 10 for text in batch["text"]]


def corpus(name: str, rank: int, ranks: int) -> fastrec.Stream:
    schema = {"text": fastrec.Fixed("bytes")}
    text = fastrec.Reader(
        f"{folder}/{FILES[name]}", schema, batch_size=GLOBAL_BATCH // ranks, shard=(rank, ranks)
    )
    tokens = text.filter(is_long_enough).cache(f"{folder}/tokens", tokenise, shuffle=True)
    return tokens.pack(LENGTH, eos=EOS)


def mix_for(step: int, state: dict | None, rank: int, ranks: int) -> fastrec.Stream:
    weights = WEIGHTS[max(first for first in WEIGHTS if first <= step)]
    rows = fastrec.mix({name: corpus(name, rank, ranks) for name in weights}, weights)
    if state:
        rows.continue_from(state)  # With the same weights, this is load_state_dict.
    return rows


def train(ranks_from: dict[int, int]) -> list[float]:
    """`ranks_from` has the number of ranks from each step on at which the job starts."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(EOS + 1, 8), torch.nn.Linear(8, EOS + 1))
    optimizer, losses, state = torch.optim.Adam(model.parameters(), 0.1), [], None
    for step in range(STEPS):
        if step in ranks_from or step in WEIGHTS:
            ranks = ranks_from[max(first for first in ranks_from if first <= step)]
            streams = [mix_for(step, state, rank, ranks) for rank in range(ranks)]
            loaders = [iter(fastrec.torch.DataLoader(stream)) for stream in streams]
        batches = [next(loader) for loader in loaders]
        tokens = torch.cat([batch["tokens"] for batch in batches])
        documents = torch.cat([batch["tokens_segment_ids"] for batch in batches])
        follows = (documents[:, 1:] == documents[:, :-1]) & (documents[:, 1:] != 0)
        loss = torch.nn.functional.cross_entropy(
            model(tokens[:, :-1][follows]), tokens[:, 1:][follows]
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        state = streams[0].state_dict()  # What a checkpoint holds, beside the model.
    return losses


with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    sentences = {
        "web": "Click here to read more. ",
        "code": "x = f(x) + 1\n",
        "books": "It was a dark night. ",
    }
    for name, file in FILES.items():
        with fastrec.Writer(f"{folder}/{file}") as writer:
            writer.write_batch({"text": [sentences[name] * n for n in rng.integers(0, 6, 300)]})

    whole, resumed = train({0: 1}), train({0: 2, 7: 3, 17: 4})
    print(f"loss: {whole[0]:.2f} -> {whole[-1]:.2f}")
    print("same losses:", whole == resumed)
