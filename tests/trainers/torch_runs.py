"""One rank's runs under Lightning, Trainer and Accelerate: `torch_runs.py FOLDER`.

The imports take longer than the runs, so all share a process. test_torch_trainers.py judges them.
"""

import gc
import itertools
import json
import logging
import os
import sys
import types
import warnings
from pathlib import Path

import accelerate
import lightning
import numpy as np
import torch
import transformers
from lightning.pytorch.callbacks import Callback, ModelCheckpoint
from torchdata.stateful_dataloader import StatefulDataLoader

import fastrec
from fastrec.torch import DataLoader, Dataset, MapDataset

FOLDER = Path(sys.argv[1])
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
IDS, TOKENS = {"id": fastrec.Fixed("int64")}, {"tokens": fastrec.VarLen("int64")}
CROPS = {"image": fastrec.Image(size=(4, 4), crop=fastrec.RandomResizedCrop())}
results, folders = {}, (FOLDER / f"run-{n}" for n in itertools.count())


def reader(schema=IDS, **options):
    """48 records: 6 steps an epoch, once they are shared out."""
    defaults = {"batch_size": 8 // RANKS, "shuffle": True}
    return fastrec.Reader(FOLDER / "data", schema, **defaults | options)


def sharded(schema=IDS, **options):
    return reader(schema, shard=(RANK, RANKS), **options)


def mixed():
    return fastrec.mix(reader().split(0.5, 0.5), [2, 1])


def bucketed():
    """It has no length, since its file is compressed."""
    compressed = fastrec.Reader(FOLDER / "data.gz", IDS | TOKENS, shuffle="blocks")
    return compressed.bucket("tokens", max_tokens=24)


def plain(stream, kind=torch.utils.data.DataLoader, **options):
    return kind(Dataset(stream), **{"batch_size": None} | options)


def record(name, run, *arguments, **options):
    """Keeps what `run` returns, or its error, and fastrec's warnings."""
    results[name] = result = {"seen": None, "error": None}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result["seen"] = run(*arguments, **options)
        except (TypeError, ValueError, RuntimeError) as error:
            result["error"] = f"{type(error).__name__}: {error} {error.__context__ or ''}"
    ours = [w for w in caught if w.category is fastrec.DataWarning]
    result["warnings"] = [str(warning.message) for warning in ours]


def marks(ids, images):
    """Each record's id, or with images that and the sum of its pixels."""
    if images is None:
        return ids.flatten().tolist()
    return torch.stack([ids, images.flatten(1).sum(1)], 1).tolist()


# Lightning


class Module(lightning.LightningModule):
    def __init__(self, make_loader):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.make_loader, self.seen = make_loader, []

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch, index):
        self.seen.append(marks(batch["id"], batch.get("image")))
        return self.weight.sum()

    def validation_step(self, batch, index):
        pass

    def predict_step(self, batch, index):
        return batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Saver(Callback):
    """Saves at every place where ModelCheckpoint can, and notes the batches seen by then."""

    def __init__(self, wanted):
        self.wanted, self.folder, self.saved = wanted, next(folders), {}

    def save(self, trainer, module, place):
        if place in self.wanted:
            trainer.save_checkpoint(self.folder / place)
            self.saved[place] = len(module.seen)

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.save(trainer, module, f"batch {trainer.current_epoch}.{index}")
        if trainer.is_last_batch:
            self.save(trainer, module, f"last batch {trainer.current_epoch}")

    def on_validation_end(self, trainer, module):
        self.save(trainer, module, f"validation {trainer.current_epoch}")

    def on_train_epoch_end(self, trainer, module):
        self.save(trainer, module, f"epoch {trainer.current_epoch}")


class Peeker(Saver):
    def on_train_batch_start(self, trainer, module, batch, index):
        if index == 1:
            next(iter(trainer.train_dataloader))
            list(itertools.islice(trainer.train_dataloader.stream, 3))


def after_a_short_loop():
    stream = reader(epochs=None)
    list(itertools.islice(stream, 3))
    return DataLoader(stream)


def lightning_trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    where = {"accelerator": "cpu", "devices": RANKS, "strategy": "ddp" if RANKS > 1 else "auto"}
    defaults = {"max_epochs": 3, "enable_checkpointing": False, "default_root_dir": FOLDER}
    return lightning.Trainer(**quiet | where | defaults | options)


def fit(make_loader, checkpoint=None, validation=None, **options):
    module = Module(make_loader)
    trainer = lightning_trainer(**options)
    trainer.fit(module, val_dataloaders=validation and validation(), ckpt_path=checkpoint)
    return module.seen


def fit_and_resume(name, make_loader, *places, saver=Saver, **options):
    saver = saver(places)
    record(name, fit, make_loader, callbacks=[saver], **options)
    for place in places:
        record(f"{name}, from {place}", fit, make_loader, saver.folder / place, **options)
        results[f"{name}, from {place}"]["before"] = saver.saved[place]


def stop_by_max_steps():
    folder = next(folders)
    saving = {"callbacks": [ModelCheckpoint(folder, "last")], "enable_checkpointing": True}
    first = fit(lambda: DataLoader(reader()), max_epochs=-1, max_steps=8, **saving)
    return first + fit(
        lambda: DataLoader(reader()), folder / "last.ckpt", max_epochs=-1, max_steps=18
    )


def run_lightning():
    def ours():
        return DataLoader(reader())

    def with_workers():
        return DataLoader(reader(), num_workers=2, persistent_workers=True)

    def crops():
        return torch.utils.data.DataLoader(
            MapDataset(reader(IDS | CROPS, shuffle=False)), 8 // RANKS
        )

    places = ("batch 1.1", "batch 1.5", "validation 1", "epoch 1")
    fit_and_resume("lightning", ours, *places, validation=ours)
    fit_and_resume("lightning mix", lambda: DataLoader(mixed()), "batch 0.3", max_steps=18)
    record("lightning crops", fit, crops)
    fit_and_resume("lightning workers", with_workers, "batch 1.3", "epoch 1")
    fit_and_resume("lightning plain workers", lambda: plain(reader(), num_workers=2), "batch 1.1")
    record("lightning recipe", run_recipe, "Lightning", Module(None))
    sought = reader()
    sought.seek(6)
    record("lightning sought", fit, lambda: DataLoader(sought), max_epochs=2)
    if RANKS > 1:
        record("lightning sharded", fit, lambda: DataLoader(sharded()))
        record("lightning own dataset", fit, lambda: torch.utils.data.DataLoader(Rows(reader()), 4))
        return
    fit_and_resume("lightning bare", reader, "batch 1.1", "epoch 1")
    rows = lambda: torch.utils.data.DataLoader(Rows(reader()), 8)  # noqa: E731
    fit_and_resume("lightning own dataset", rows, "epoch 1")
    saver = Saver(["batch 1.1"])
    fit(ours, callbacks=[saver])
    halved = lambda: DataLoader(reader(batch_size=4))  # noqa: E731
    record("lightning other steps", fit, halved, saver.folder / "batch 1.1")
    fit_and_resume("lightning accumulating", ours, "batch 1.1", accumulate_grad_batches=2)
    fit_and_resume(
        "lightning max_steps", ours, *places, max_epochs=-1, max_steps=18, validation=ours
    )
    fit_and_resume("lightning limited", ours, "batch 1.2", "epoch 1", limit_train_batches=3)
    fit_and_resume(
        "lightning buckets", lambda: DataLoader(bucketed()), "batch 1.1", "last batch 0", "epoch 1"
    )
    fit_and_resume("lightning after a loop", after_a_short_loop, "batch 0.3", max_steps=9)
    fit_and_resume("lightning peeking", ours, "batch 1.1", saver=Peeker)
    stretches = {"limit_train_batches": 6, "max_epochs": -1, "max_steps": 18}
    fit_and_resume(
        "lightning stretches", lambda: DataLoader(mixed()), "batch 1.1", "epoch 1", **stretches
    )
    fit_and_resume(
        "lightning mix by epochs", lambda: DataLoader(mixed()), "epoch 1", limit_train_batches=6
    )
    record("lightning stopped", stop_by_max_steps)
    record("lightning reloading", fit, ours, reload_dataloaders_every_n_epochs=1)
    shared = reader()
    record(
        "lightning sanity check",
        fit,
        lambda: DataLoader(shared),
        validation=lambda: DataLoader(shared),
    )
    record("lightning predict", lambda: lightning_trainer().predict(Module(None), ours()))

    fit_and_resume("lightning plain", lambda: plain(reader()), "batch 0.1", "epoch 1")
    fit_and_resume(
        "lightning stateful",
        lambda: plain(reader(), StatefulDataLoader),
        "batch 1.1",
        "batch 1.5",
        "epoch 1",
    )
    record(
        "lightning plain reloading",
        fit,
        lambda: plain(reader()),
        reload_dataloaders_every_n_epochs=1,
    )
    stateful_mix = lambda: plain(mixed(), StatefulDataLoader)  # noqa: E731
    fit_and_resume("lightning stateful mix", stateful_mix, "batch 0.3", max_steps=18)
    record(
        "lightning stateful workers",
        fit,
        lambda: plain(reader(), StatefulDataLoader, num_workers=2),
    )


# Hugging Face's Trainer


class Model(transformers.GPT2LMHeadModel):
    def __init__(self):
        sizes = {"vocab_size": 64, "n_positions": 4, "n_embd": 4, "n_layer": 1, "n_head": 1}
        super().__init__(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
        self.seen = []

    def forward(self, id, image=None):
        self.seen.append(marks(id, image))
        tokens = id.reshape(-1, 1).repeat(1, 2)
        return super().forward(input_ids=tokens, labels=tokens)


def train(dataset, folder=None, checkpoint=None, collator=None, **options):
    defaults = {"per_device_train_batch_size": 8 // RANKS, "num_train_epochs": 3, "save_steps": 4}
    if folder is None:
        defaults["save_strategy"] = "no"
    arguments = transformers.TrainingArguments(
        folder or FOLDER / "unsaved",
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        **defaults | options,
    )
    model = Model()
    trainer = transformers.Trainer(model, arguments, collator, train_dataset=dataset)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(checkpoint and str(checkpoint))
    trainer.accelerator.wait_for_everyone()
    return model.seen


def train_and_resume(name, make_dataset, **options):
    folder = next(folders)
    record(name, train, make_dataset(), folder, **options)
    for place, step in [("mid-epoch", 8), ("an epoch's end", 12)]:
        checkpoint = folder / f"checkpoint-{step}"
        record(f"{name}, from {place}", train, make_dataset(), None, checkpoint, **options)
        results[f"{name}, from {place}"]["before"] = step


def evaluate(dataset, collator=None, **options):
    arguments = transformers.TrainingArguments(
        FOLDER / "unsaved", use_cpu=True, report_to=[], disable_tqdm=True, **options
    )
    trainer = transformers.Trainer(model := Model(), arguments, collator)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.evaluate(dataset)
    return model.seen


def run_trainer():
    batches = {"collator": lambda items: items[0], "per_device_train_batch_size": 1}
    train_and_resume("trainer", lambda: MapDataset(reader(IDS | CROPS)))
    train_and_resume("trainer batches", lambda: Dataset(reader()), **batches)
    first, size = batches["collator"], "per_device_eval_batch_size"
    record("evaluating", evaluate, MapDataset(reader()), **{size: 8 // RANKS})
    record("evaluating batches", evaluate, Dataset(reader()), first, **{size: 1})
    record("evaluating 8 batches at once", evaluate, Dataset(reader()), first)
    record("trainer recipe", run_recipe, "Hugging Face Trainer", Model())
    if RANKS > 1:
        record("trainer sharded", lambda: train(Dataset(sharded()), **batches))
        return
    train_and_resume("trainer mix", lambda: Dataset(mixed()), max_steps=18, **batches)
    sought, folder = reader(), next(folders)
    train(Dataset(reader()), folder, num_train_epochs=1, **batches)
    sought.seek(4)
    record("trainer sought too", train, Dataset(sought), None, folder / "checkpoint-4", **batches)
    record("trainer batched again", train, Dataset(reader()), num_train_epochs=1)


# Accelerate


def accelerator(**options):
    config = accelerate.DataLoaderConfiguration(**options)
    return accelerate.Accelerator(cpu=True, dataloader_config=config)


def accelerated(folder, resume_at=None):
    """The documented way. It saves after batches 8 and 12."""
    runner, seen, done = accelerator(), [], resume_at or 0
    model = torch.nn.Linear(1, 1)
    model, optimizer = runner.prepare(model, torch.optim.SGD(model.parameters(), 0.001))
    loader = DataLoader(sharded(IDS | TOKENS))
    runner.register_for_checkpointing(loader)
    if resume_at:
        runner.load_state(folder / str(resume_at))
    for _ in range(done // len(loader), 3):
        for batch in loader:
            batch = accelerate.utils.send_to_device(batch, runner.device)
            runner.backward(model(batch["id"].float()[:, None]).mean())
            optimizer.step()
            seen.append(batch["id"].tolist())
            if not resume_at and len(seen) in (8, 12):
                runner.save_state(folder / str(len(seen)))
    runner.wait_for_everyone()
    return seen


def prepared(loader, epochs=1, first=None, **options):
    loader = accelerator(**options).prepare(loader)
    if first:
        loader.set_epoch(first)
    steps = (itertools.islice(loader, len(loader)) if epochs > 1 else loader for _ in range(epochs))
    return [batch["id"].tolist() for batch in itertools.chain.from_iterable(steps)]


def registered(stop):
    runner, stream = accelerator(), reader()
    runner.register_for_checkpointing(stream)
    batches = iter(runner.prepare(plain(stream)))
    list(itertools.islice(batches, stop))
    try:
        runner.save_state(next(folders))
    finally:
        list(batches)  # Only the first rank saves, and the other waits for its batches.


class Rows(torch.utils.data.IterableDataset):
    def __init__(self, stream):
        self.batches = Dataset(stream)

    def __iter__(self):
        return ({"id": n} for batch in self.batches for n in batch["id"])


class OwnShard(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ({"id": n} for batch in sharded() for n in batch["id"])


def with_sparse(batch):
    return batch | {"x": fastrec.Sparse(np.zeros((20, 2), int), np.ones(20), np.array([8, 9]))}


def prepared_and_cut():
    loader = accelerator().prepare(DataLoader(reader()))
    return [batch["id"].tolist() for _ in range(3) for batch in itertools.islice(loader, 3)]


def run_accelerate():
    folder = next(folders)
    record("accelerate", accelerated, folder)
    for place, step in [("mid-epoch", 8), ("an epoch's end", 12)]:
        record(f"accelerate, from {place}", accelerated, folder, step)
        results[f"accelerate, from {place}"]["before"] = step
    record("prepared", lambda: prepared(DataLoader(reader()), epochs=3))
    record("prepared and cut", prepared_and_cut)
    record("accelerate recipe", run_recipe, "Accelerate", Witness())
    record("prepared at epoch 2", lambda: prepared(DataLoader(reader()), first=2))
    sought = reader()
    sought.set_epoch(1)
    record("prepared sought", lambda: prepared(plain(sought), epochs=2))
    record("prepared ragged", lambda: prepared(plain(reader(IDS | TOKENS))))
    record(
        "prepared bytes", lambda: prepared(plain(reader({"image": fastrec.Fixed("bytes")} | IDS)))
    )
    record("prepared sparse", lambda: prepared(plain(reader().map(with_sparse))))
    rows = torch.utils.data.DataLoader(Rows(reader(IDS | TOKENS)), 8 // RANKS)
    record("prepared rows", prepared, rows)
    for stop in (2, 5, 6):
        record(f"registered, step {stop}", registered, stop)
    if RANKS > 1:
        record("prepared stateful", prepared, plain(reader()), use_stateful_dataloader=True)
        record("prepared sharded", lambda: prepared(DataLoader(sharded())))
        own = torch.utils.data.DataLoader(OwnShard(), 4)
        record("prepared own shard", prepared, own, dispatch_batches=False)
        record("prepared undispatched", lambda: prepared(plain(reader()), dispatch_batches=False))


class Witness(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, batch):
        self.seen.append(batch["id"].tolist())
        return super().forward(batch["id"].float()[:, None]).mean()


def run_recipe(heading, model):
    """The manual's, with the names that it leaves to its reader."""
    page = (Path(__file__).parents[2] / "docs/trainers.md").read_text()
    code = page.split(f"\n## {heading}\n")[1].split("```py\n")[1].split("```")[0]
    options = {"per_device_train_batch_size": 8 // RANKS, "per_device_eval_batch_size": 8 // RANKS}
    options |= {"use_cpu": True, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
    names = {"fastrec": fastrec, "files": FOLDER / "data", "schema": IDS, "model": model}
    names |= {"batch_size": 8 // RANKS, "checkpoint": None, "epochs": 3}
    if heading == "Lightning":
        names["trainer"] = lightning_trainer()
    elif heading == "Accelerate":
        names |= {"accelerate": accelerate, "accelerator": accelerator()}
        names["optimizer"] = torch.optim.SGD(model.parameters(), 0.001)
    else:
        names["transformers"] = transformers
        names["arguments"] = transformers.TrainingArguments(FOLDER / "unsaved", **options)
    exec(code, names)
    return model.seen


def rename_the_trainers_functions():
    """So nothing can go by their names on the stack."""
    for each in gc.get_objects():
        is_function = type(each) is types.FunctionType
        if is_function and str(each.__module__).startswith(
            ("lightning", "accelerate", "transformers.trainer")
        ):
            each.__code__ = each.__code__.replace(co_name="renamed")


if __name__ == "__main__":
    transformers.Trainer  # noqa: B018  (It loads the module.)
    rename_the_trainers_functions()
    gc.freeze()  # Trainer collects garbage in each run, and would go through all the imports.
    logging.disable(logging.WARNING)
    transformers.utils.logging.disable_progress_bar()
    if RANKS > 1:
        torch.distributed.init_process_group(
            "gloo", f"file://{FOLDER}/meet", rank=RANK, world_size=RANKS
        )
    run_lightning()
    run_trainer()
    run_accelerate()
    (FOLDER / f"results-{RANK}.json").write_text(json.dumps(results))
    if RANKS > 1:
        torch.distributed.destroy_process_group()
