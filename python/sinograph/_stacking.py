"""Traces a function of one 2D problem for a whole batch of them.

Such a problem's arrays each have an axis of one element: an image's slices, and a sinogram's rows.
The batch goes there, where the function does not see it, and the projectors then share their
weights among the problems.
"""

from typing import Any, NoReturn

from ._tensor import Handle, Tensor, Trace, Value, padded

SLICES, ROWS = 0, 1

PROJECTIONS = dict.fromkeys(("forward", "row_sums"), (SLICES, ROWS)) | dict.fromkeys(
    ("adjoint", "back", "weighted_back", "fbp", "column_sums"), (ROWS, SLICES)
)
ALONG_AN_AXIS = {
    "shift",
    "pad",
    "every",
    "sum_along",
    "sort",
    "ranks",
    "median_along",
    "median_filter",
    "gather",
    "flip",
}
WITHIN_A_PROBLEM = ALONG_AN_AXIS | {
    "convolve_rows",
    "select",
    "assign",
    "broadcast",
    "choose",
    "less",
    "less_or_equal",
    "equal",
}
WITHIN_A_PROBLEM |= {
    "neg",
    "abs",
    "sqrt",
    "exp",
    "ln",
    "sin",
    "cos",
    "sign",
    "powf",
    "atan",
    "add",
    "sub",
    "mul",
    "div",
    "div_or_zero",
    "min",
    "max",
}


class Unstackable(BaseException):
    """The function does something that would mix the problems. No `except Exception` of its own hides that."""


def refuse() -> NoReturn:
    raise Unstackable


def spare_axis(*shapes: tuple[int, ...]) -> int:
    """The first axis on which all these have one element."""
    spare = [axis for axis in (SLICES, ROWS) if all(padded(shape)[axis] == 1 for shape in shapes)]
    return spare[0] if spare else refuse()


def resized(shape: Any, axis: int, extent: int) -> list[int]:
    return [*shape[:axis], extent, *shape[axis + 1 :]]


class Stacking(Trace):
    def __init__(self, problems: int) -> None:
        super().__init__()
        self.problems = problems
        self.axes: dict[int, int] = {}
        """For each tensor that differs between the problems, by its number: the axis that they are on."""
        self.geometries: dict[int, Any] = {}
        self.stacks: dict[int, Value] = {}

    def input(self, name: str, shape: tuple[int, ...], is_batched: bool) -> Tensor:
        if not is_batched:
            return super().input(name, shape, is_batched)
        axis = spare_axis(shape)
        return Tensor(
            self, self.batched(axis, "input", name, resized(padded(shape), axis, self.problems))[0], shape
        )

    def output(self, name: str, tensor: Tensor) -> int:
        whole = self.carried(tensor)
        super().record("output", name, whole)
        return self.axes[whole._number]

    def carried(self, tensor: Tensor, like: Tensor | None = None) -> Tensor:
        axis = self.axes.get((tensor if like is None else like)._number)
        return self.spread(tensor, spare_axis(tensor.shape) if axis is None else axis)

    def renamed(self, number: int, like: Tensor) -> Tensor:
        self.axes[number] = self.axes[like._number]
        return super().renamed(number, like)

    def alone(self, tensor: Tensor) -> int:
        return refuse() if self.differs(tensor) else super().alone(tensor)

    def total(self, scalar: Tensor) -> int:
        return self.number(self.plain("sum", self.carried(scalar)))

    def divided(self, projector: Value) -> Value:
        if projector._number in self.geometries and projector._number not in self.stacks:
            scan, (shape, *rest), model = self.geometries[projector._number]
            if (shape[SLICES], scan.shape()[ROWS]) != (1, 1):
                refuse()
            grid = (resized(shape, SLICES, self.problems), *rest)
            self.stacks[projector._number] = Value(
                self, super().record("projector", scan.stacked(self.problems), grid, model)[0][0]
            )
        return self.stacks.get(projector._number, projector)

    def record(self, operation: str, *arguments: Any) -> list[Handle]:
        tensors = [own for own in arguments if isinstance(own, Tensor)]
        differs = any(map(self.differs, tensors))
        # A subset's projector has no geometry here, and is always a stack's.
        if operation in PROJECTIONS and (differs or arguments[0]._number not in self.geometries):
            (projector, operand, *rest), (source, target) = arguments, PROJECTIONS[operation]
            return [
                self.batched(target, operation, self.divided(projector), self.spread(operand, source), *rest)
            ]
        if not differs:
            handles = super().record(operation, *arguments)
            if operation == "projector":
                self.geometries[handles[0][0]] = arguments
            return handles
        if operation == "sum":
            axis = self.axes[tensors[0]._number]
            rows = Value(self, self.batched(axis, "sum_along", tensors[0], 2)[0])
            return [self.batched(axis, "sum_along", rows, 1 - axis)]

        shapes = [own.shape for own in tensors] + ([arguments[1]] if operation == "broadcast" else [])
        arrays = {self.axes[own._number] for own in tensors if self.differs(own) and own.size > 1}
        axis = arrays.pop() if arrays else spare_axis(*shapes)
        mixes = (
            arrays or any(padded(shape)[axis] > 1 for shape in shapes) or operation not in WITHIN_A_PROBLEM
        )
        if (
            mixes
            or operation in ALONG_AN_AXIS
            and arguments[1] == axis
            or operation in ("select", "assign")
            and axis == SLICES
        ):
            refuse()
        if operation == "broadcast":
            arguments = (arguments[0], resized(arguments[1], axis, self.problems))
        elif operation == "assign":
            arguments = (arguments[0], *(self.spread(own, axis) for own in tensors))
        moved = [self.spread(own, axis) if self.differs(own) else own for own in arguments]
        return [self.batched(axis, operation, *moved)]

    def differs(self, argument: object) -> bool:
        return isinstance(argument, Tensor) and argument._number in self.axes

    def batched(self, axis: int, operation: str, *arguments: Any) -> Handle:
        """Records an operation whose result has the problems on this axis, and hides them."""
        ((number, shape),) = super().record(operation, *arguments)
        self.axes[number] = axis
        return number, resized(shape, axis, 1)

    def spread(self, tensor: Tensor, axis: int) -> Tensor:
        """The same tensor with the problems on this axis."""
        own = self.axes.get(tensor._number)
        if own == axis:
            return tensor
        if padded(tensor.shape)[axis] > 1 or own is not None and tensor.size > 1:
            refuse()
        if own is None:
            number, _ = self.batched(
                axis, "broadcast", tensor, resized(padded(tensor.shape), axis, self.problems)
            )
            return Tensor(self, number, tensor.shape)
        # A number for each problem changes its axis by way of a square's diagonal.
        first, second = (self.plain("indices", side, self.problems) for side in (SLICES, ROWS))
        square = self.plain("choose", self.plain("equal", first, second), tensor, self.operand(0))
        return Tensor(self, self.batched(axis, "sum_along", square, own)[0], tensor.shape)

    def plain(self, operation: str, *arguments: Any) -> Value:
        return Value(self, super().record(operation, *arguments)[0][0])
