"""Fine-tunes a tiny GPT-2 on prompts and answers under Hugging Face's Trainer.

They are packed together, with labels of -100 on the prompts and the padding. The run is then
resumed from its middle on two processes, and has the same losses.
"""

import json
import os
import sys
import tempfile

import numpy as np
import torch
import transformers
from transformers import Trainer

import fastrec

STEPS, GLOBAL_BATCH, LENGTH = 12, 4, 48

try:
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    EOS, encode = tokenizer.eos_token_id, tokenizer.encode
except OSError:  # With no model hub, bytes serve as tokens.
    EOS, encode = 256, lambda text: list(text.encode())


def tokenise(batch: dict) -> dict:
    prompts, answers = ([encode(text.decode()) for text in batch[k]] for k in ("prompt", "answer"))
    pairs = list(zip(prompts, answers, strict=True))
    return {
        "input_ids": [prompt + answer for prompt, answer in pairs],
        "labels": [[-100] * len(prompt) + answer for prompt, answer in pairs],
    }


def for_model(batch: dict) -> dict:
    """The model keeps the examples of a row apart where their positions start again."""
    names = {"input_ids": "input_ids", "labels": "labels", "position_ids": "input_ids_positions"}
    return {argument: batch[output].astype("int64") for argument, output in names.items()}


def train(folder: str, checkpoint: str | None) -> None:
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    schema = {"prompt": fastrec.Fixed("bytes"), "answer": fastrec.Fixed("bytes")}
    text = fastrec.Reader(f"{folder}/sums", schema, batch_size=1, shuffle=True, epochs=None)
    tokens = text.cache(f"{folder}/tokens", tokenise, pad={"labels": -100})
    rows = tokens.pack(LENGTH, split=False, eos=EOS).map(for_model)

    transformers.set_seed(0)
    sizes = {"vocab_size": EOS + 1, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": LENGTH}
    no_dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)
    config = transformers.GPT2Config(
        **sizes, **no_dropout, bos_token_id=EOS, eos_token_id=EOS, use_cache=False
    )
    arguments = transformers.TrainingArguments(
        f"{folder}/run",
        per_device_train_batch_size=1,  # Each item is a whole batch, here of one row.
        gradient_accumulation_steps=GLOBAL_BATCH // ranks,
        max_steps=STEPS,
        save_steps=STEPS // 2,
        learning_rate=0.05,
        logging_steps=1,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = Trainer(
        transformers.GPT2LMHeadModel(config),
        arguments,
        train_dataset=fastrec.torch.Dataset(rows),
        data_collator=lambda items: items[0],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=checkpoint)


def resume(rank: int, folder: str) -> None:
    """As torchrun would start it.

    Trainer is imported before the group starts. Imported later, parts of PyTorch keep the group
    alive, and its threads can then abort the process as it ends.
    """
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    os.environ.update({name: str(value) for name, value in place.items()}, MASTER_ADDR="127.0.0.1")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    train(folder, f"{folder}/run/checkpoint-{STEPS // 2}")
    torch.distributed.destroy_process_group()


def losses(folder: str) -> list[float]:
    with open(f"{folder}/run/checkpoint-{STEPS}/trainer_state.json") as state:
        return [entry["loss"] for entry in json.load(state)["log_history"]]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with fastrec.Writer(f"{folder}/sums") as writer:
            for a, b in np.random.default_rng(0).integers(0, 999, (500, 2)):
                writer.write({"prompt": f"{a} + {b} =", "answer": f" It is {a + b}."})
        train(folder, None)
        whole = losses(folder)
        os.remove(f"{folder}/run/checkpoint-{STEPS}/trainer_state.json")
        torch.multiprocessing.spawn(resume, (folder,), 2)
        print(f"loss: {whole[0]:.2f} -> {whole[-1]:.2f}")
        print("same losses:", np.allclose(whole, losses(folder), rtol=1e-4))
