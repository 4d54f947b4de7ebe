"""Settings of the learning task: the data, its split, the model and local training."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, model_validator

from emu.errors import ScenarioError
from emu.scenario.fields import Count, ExistingPath, Index, NotNegative, Positive, Settings, at_most_one, find_path

_PARTITION_OF_KEY = {"per_device": "labels", "alpha": "dirichlet", "min_samples": "dirichlet"}


class Partition(Settings):
    kind: Literal["iid", "labels", "dirichlet", "given"] = "iid"
    per_device: Count | None = None
    alpha: Positive | None = None
    min_samples: Index | None = None

    @classmethod
    def expand(cls, short: Any) -> Any:
        return {"kind": short} if isinstance(short, str) else short

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, kind in _PARTITION_OF_KEY.items():
            if getattr(self, key) is not None and self.kind != kind:
                raise ScenarioError(f"only kind: {kind} takes this key; remove it or change the kind", key)
        return self


class Subset(Settings):
    train: Count | None = None
    test: Count | None = None


class Data(Settings):
    dataset: Literal["digits", "mnist", "fashion-mnist", "cifar10", "least-squares", "unlike-least-squares"] = "digits"
    path: ExistingPath | None = None
    partition: Partition = Field(default_factory=Partition)
    subset: Subset | None = None
    shrink: Count = 1  # each side of an image, by this factor
    normalize: bool = False
    timed_as: Count | None = None

    @classmethod
    def expand(cls, short: Any) -> Any:
        return {"dataset": short} if isinstance(short, str) else short


def _find_code(typed: Any, info: ValidationInfo) -> str:
    file, _, name = str(typed).rpartition(":")
    if not isinstance(typed, str) or not file or not name.isidentifier():
        raise ScenarioError(f'expected a file and a name in it, as in "net.py:make", but found {typed!r}')
    return f"{find_path(type(typed)(file), info)}:{name}"


CodeName = Annotated[str, PlainValidator(_find_code)]


class Model(Settings):
    name: Literal["linear", "mlp", "cnn", "cifar-cnn"] = "mlp"
    hidden: tuple[Count, ...] | None = None
    factory: CodeName | None = None

    @classmethod
    def expand(cls, short: Any) -> Any:
        return {"name": short} if isinstance(short, str) else short

    @model_validator(mode="after")
    def _check(self) -> Self:
        at_most_one(self, "factory", "hidden")
        if self.factory and self.name != "mlp":
            raise ScenarioError("give either name or factory, not both", "factory")
        if self.hidden is not None and self.name != "mlp":
            raise ScenarioError("only name: mlp takes hidden; remove it", "hidden")
        return self


class Training(Settings):
    lr: NotNegative = 0.01
    batch_size: Count = 32
    momentum: Annotated[NotNegative, Field(lt=1)] = 0.0
    weight_decay: NotNegative = 0.0
    loss: Literal["cross-entropy", "mse"] = "cross-entropy"
    dtype: Literal["float32", "float64"] = "float32"
    executor: Literal["auto", "compiled", "stacked", "loop"] = "auto"

    def overridden_by(self, other: "Training | None") -> "Training":
        return self if other is None else self.model_copy(update=other.model_dump(exclude_unset=True))
