"""Lightning, which loads our callback into every Trainer through an entry point.

The callback counts the training steps, and those alone move a stream. So Lightning may peek, read
ahead and validate as it likes. The callback also puts the streams' states into each checkpoint.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import inspect
import weakref
from typing import Any

from fastrec._base.options import EVERYTHING
from fastrec._order.order import Position
from fastrec._schema.tree import leaves
from fastrec._stream.caller import Caller
from fastrec._stream.driver import Driver
from fastrec._stream.passes import Start

_KEY = "fastrec"  # In a checkpoint. docs/dev/formats.md describes it.
_OUR_LOADER = "Give Lightning a fastrec.torch.DataLoader(stream) instead."

_running: list[weakref.ref[_Hooks]] = []  # The callbacks whose Trainers are at work.


def callback(package: str = "lightning.pytorch") -> Any:
    return type("Fastrec", (_Hooks, importlib.import_module(package).Callback), {})(package)


def standalone_callback() -> Any:
    return callback("pytorch_lightning")


def caller_of(driver: Driver, iterable: object) -> Caller | None:
    """None unless one of the Trainer's loaders is `iterable`, or has it as its dataset."""
    return hooks.caller_of(driver, iterable) if (hooks := _hooks()) else None


def has_restored(driver: Driver) -> bool:
    """Whether the stream stands where a checkpoint says, so that no loader's own state counts."""
    hooks = _hooks()
    followed = hooks.followed.values() if hooks else ()
    return any(each.restored and each.driver.cursor is driver.cursor for each in followed)


def trainer() -> Any:
    return hooks.trainer if (hooks := _hooks()) else None


def epoch_of(trainer: Any) -> int:
    """The one that it gives to samplers. After a resume, `current_epoch` may be one less."""
    return int(trainer.fit_loop.epoch_progress.current.processed)


def _hooks() -> _Hooks | None:
    return _running[-1]() if _running else None


@dataclasses.dataclass
class _Followed:
    """A stream that is trained on."""

    driver: Driver
    steps: int  # Of the stream, in each of Lightning's. 0 if the model takes batches itself.
    starts_early: bool  # Whether its loader reads as soon as Lightning has made an iterator.
    restored: bool = False


class _Hooks:
    trainer: Any = None

    def __init__(self, package: str) -> None:
        self._package = package
        self.followed: dict[int, _Followed] = {}  # By the loader's place among those for training.
        self._saved: dict[int, Any] | None = None  # In the checkpoint that training resumes from.

    def __reduce__(self) -> tuple[Any, ...]:
        return callback, (self._package,)

    # Lightning's hooks

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self.trainer, self.followed, self._saved = trainer, {}, None
        _running.append(weakref.ref(self))

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._leave()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._leave()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        for each in self.followed.values():
            each.restored = False
            if self._saved is not None and epoch_of(trainer) and each.driver.cursor.is_untouched:
                raise ValueError(
                    "this checkpoint does not say where the endless stream stood, so it would "
                    "repeat its first batches. Call stream.seek(step) before fit."
                )

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        for each in self.followed.values():
            each.driver.cursor.end_trainers_epoch()

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, index: int) -> None:
        for each in self.followed.values():
            each.driver.cursor.count_steps(each.steps)
            if trainer.is_last_batch:
                each.driver.cursor.end_trainers_epoch()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: Any) -> None:
        if self.followed:
            checkpoint[_KEY] = {
                place: {"state": each.driver.state(), "steps": _steps_in_epoch(each.driver)}
                for place, each in self.followed.items()
            }

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: Any) -> None:
        self._saved, early, self.followed = dict(checkpoint.get(_KEY, {})), self.followed, {}
        if any(each.starts_early and place in self._saved for place, each in early.items()):
            raise ValueError(
                "this loader has begun to read before the checkpoint was loaded, so it would "
                "repeat its first batches. Do not ask for estimated_stepping_batches before that."
            )

    # Streams

    def caller_of(self, driver: Driver, iterable: object) -> Caller | None:
        trainer = self.trainer
        options = trainer.distributed_sampler_kwargs
        layout = (options["rank"], options["num_replicas"]) if options else EVERYTHING
        others = [trainer.val_dataloaders, trainer.test_dataloaders, trainer.predict_dataloaders]
        training = leaves(trainer.train_dataloader)
        places = [place for place, loader in enumerate(training) if _has(loader, iterable)]
        if any(_has(each, iterable) for each in leaves(others)) and not (
            places and trainer.training
        ):
            driver.cursor.adopt(layout)
            return Caller(layout, "aside")
        if not places:
            if any(each.driver.cursor is driver.cursor for each in self.followed.values()):
                return Caller(layout, "aside")  # A callback looks at the training data.
            self._refuse_if_resumed_unseen(driver, training)
            return None
        driver.cursor.adopt(layout)
        place, earlier = places[0], self.followed.get(places[0])
        if earlier is None or earlier.driver.cursor is not driver.cursor:
            if not (followed := self._follow(driver, place, training, earlier)):
                return Caller(layout)
            self.followed[place] = followed
        return Caller(layout, "trainer" if self.followed[place].steps else "loop")

    def _follow(
        self, driver: Driver, place: int, loaders: list[Any], earlier: _Followed | None
    ) -> _Followed | None:
        """Puts a stream where Lightning stands. `earlier` is that which it has reloaded."""
        loader, cursor, epochs = loaders[place], driver.cursor, driver.options.epochs
        is_ours = hasattr(loader, "stream") or not hasattr(loader, "dataset")
        has_workers = not is_ours and loader.num_workers > 0
        if has_workers and hasattr(loader, "load_state_dict"):
            if self._saved == {}:
                return None  # The checkpoint is of release 0.2, and has the workers' own states.
            raise ValueError(f"Lightning does not resume these workers exactly. {_OUR_LOADER}")
        saved = None if earlier else (self._saved or {}).get(place)
        if saved:
            _restore(driver, saved)
        elif epochs and not cursor.is_as_placed:
            cursor.move(Start(Position(epoch_of(self.trainer) * epochs)))
        elif earlier and cursor.is_untouched:
            with contextlib.suppress(ValueError):  # Other data starts at its beginning.
                driver.load(earlier.driver.state())
        step = inspect.signature(self.trainer.lightning_module.training_step)
        steps = 0 if "dataloader_iter" in step.parameters else getattr(loader, "batch_size", 1) or 1
        is_sized = epochs and driver.rows.even_epochs and hasattr(loader, "__len__")
        return _Followed(driver, steps, has_workers or not is_sized, restored=bool(saved))

    def _refuse_if_resumed_unseen(self, driver: Driver, loaders: list[Any]) -> None:
        datasets = [getattr(each, "dataset", each) for each in loaders]
        unknown = [each for at, each in enumerate(datasets) if at not in self.followed]
        resumed = self._saved is not None and self.trainer.global_step and self.trainer.training
        repeats = driver.varies_by_epoch or driver.options.epochs is None
        may_hold_it = any(hasattr(each, "__iter__") for each in unknown)
        if resumed and may_hold_it and repeats and driver.cursor.is_untouched:
            raise ValueError(
                "Lightning has resumed, but this stream lies inside a dataset of your own, and "
                f"would start from its beginning. Call set_epoch or seek on it. Or: {_OUR_LOADER}"
            )

    def _leave(self) -> None:
        _running[:] = [each for each in _running if each() not in (self, None)]
        self.trainer = None


def _has(loader: Any, iterable: object) -> bool:
    return loader is iterable or getattr(loader, "dataset", None) is iterable


def _steps_in_epoch(driver: Driver) -> int | None:
    """Lightning counts on with these after a resume, so they must stay the same."""
    return driver.steps_in_pass() if driver.in_mid_pass() else None


def _restore(driver: Driver, saved: dict[str, Any]) -> None:
    state = saved["state"]
    if driver.options.epochs and not state["position"]:  # The data may be other from here on.
        driver.seek(Position(state["epoch"]))
    else:
        driver.load(state)
    if saved["steps"] not in (None, steps := _steps_in_epoch(driver)):
        raise ValueError(
            f"this checkpoint is from within an epoch of {saved['steps']:,} steps, and Lightning "
            f"would miscount the rest of one that now has {steps}. Keep batch_size times the "
            "number of processes the same, or resume from an epoch's end."
        )
