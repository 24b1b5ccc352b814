"""The settings of each update rule and each schedule."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, PlainValidator, SerializeAsAny, model_validator
from typing_extensions import Self

from adaptd.protocol.limits import MAX_ELEMENTS, MAX_OUTPUTS, MAX_RLS_ELEMENTS, SMALL_RLS_ELEMENTS, SMALL_SET_ELEMENTS
from adaptd.schema.checked import Checked, Count, Finite, NotNegative, Positive, PositiveCount, pick

# These ranges, with the limit on a gradient's norm, keep every moment finite even in float32.
Rate = Annotated[Finite, Field(ge=0, le=1e6)]
Decay = Annotated[Finite, Field(ge=0, le=1 - 1e-7)]
Epsilon = Annotated[Finite, Field(ge=1e-16, le=1e6)]


class OptimizerSpec(Checked):
    most_elements: ClassVar[int] = MAX_ELEMENTS
    most_small_elements: ClassVar[int] = SMALL_SET_ELEMENTS
    takes_gradients: ClassVar[bool] = True
    has_rate_to_tune: ClassVar[bool] = True
    normalises: ClassVar[bool] = False  # it divides by the size of past gradients, so a step is about `lr * scale`

    name: str
    lr: Rate = 0.01


class Momentum(OptimizerSpec):
    momentum: Decay = 0.9


class AdaGrad(OptimizerSpec):
    normalises: ClassVar[bool] = True

    eps: Epsilon = 1e-8
    eps_inside_root: bool = False


class RMSProp(AdaGrad):
    lr: Rate = 0.001
    rho: Decay = 0.99


class AdaDelta(OptimizerSpec):
    lr: Rate = 1.0
    rho: Decay = 0.9
    eps: Epsilon = 1e-6


class Adam(AdaGrad):
    lr: Rate = 0.001
    beta1: Decay = 0.9
    beta2: Decay = 0.999


class AdamW(Adam):
    weight_decay: NotNegative = 0.01

    @model_validator(mode="after")
    def _decay_shrinks(self) -> Self:
        if self.lr * self.weight_decay > 1:
            raise ValueError(f"lr times weight_decay is {self.lr * self.weight_decay:g}; above 1 it flips signs")
        return self


class NLMS(OptimizerSpec):
    takes_gradients: ClassVar[bool] = False

    lr: Annotated[Finite, Field(ge=0, lt=2)] = 0.1
    eps: Epsilon = 1e-8


class RLS(OptimizerSpec):
    most_elements: ClassVar[int] = MAX_RLS_ELEMENTS
    most_small_elements: ClassVar[int] = SMALL_RLS_ELEMENTS
    takes_gradients: ClassVar[bool] = False
    has_rate_to_tune: ClassVar[bool] = False

    lr: Annotated[Finite, Field(ge=0, le=1)] = 1.0
    forgetting: Annotated[Finite, Field(ge=0.01, le=1)] | None = None  # without it, the rule finds its own memory
    outputs: Annotated[PositiveCount, Field(le=MAX_OUTPUTS)] | None = None  # makes the set a layer


OPTIMIZERS: dict[str, type[OptimizerSpec]] = {
    "sgd": OptimizerSpec,
    "momentum": Momentum,
    "nesterov": Momentum,
    "adagrad": AdaGrad,
    "rmsprop": RMSProp,
    "adadelta": AdaDelta,
    "adam": Adam,
    "adamw": AdamW,
    "amsgrad": Adam,
    "nlms": NLMS,
    "rls": RLS,
}
OPTIMIZER_KEYS = {key for kind in OPTIMIZERS.values() for key in kind.__pydantic_fields__} - {"name"}


class ScheduleSpec(Checked):
    name: str = "constant"
    warmup: Count = 0  # steps of linear rise before the schedule starts


class Decaying(ScheduleSpec):
    floor: Annotated[Finite, Field(ge=0, le=1)] = 0.0  # a fraction of lr


class InverseSqrt(Decaying):
    steps: Positive = 1.0


class Exponential(Decaying):
    half_life: Positive


class Cosine(Decaying):
    steps: PositiveCount


SCHEDULES: dict[str, type[ScheduleSpec]] = {
    "constant": ScheduleSpec,
    "inverse_sqrt": InverseSqrt,
    "exponential": Exponential,
    "cosine": Cosine,
}


def _optimizer(table: Any) -> OptimizerSpec:
    return pick(table, OPTIMIZERS, "optimizer")


def _schedule(table: Any) -> ScheduleSpec:
    return pick(table, SCHEDULES, "schedule")


AnyOptimizer = Annotated[OptimizerSpec, PlainValidator(_optimizer), SerializeAsAny()]
AnySchedule = Annotated[ScheduleSpec, PlainValidator(_schedule), SerializeAsAny()]
