"""Runs a function of tensors so that PyTorch can take its gradient. That is another such function."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import _frameworks, _run, _trees
from ._frameworks import Array
from ._functions import vdot
from ._listener import Listener
from ._run import Form
from ._tensor import Tensor, current


def pulled_back(at: Sequence[Tensor], function: Callable[..., Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Under `jit`: the scalar that a function makes of some tensors, and its gradients."""
    trace, values = current(), []
    variables = [trace.carried(tensor) for tensor in at]

    def scalar(numbers: list[int]) -> list[int]:
        values.append(function(*map(trace.renamed, numbers, variables)))
        return [trace.total(values[0])]

    trace.set_line()
    numbers = trace.graph.gradient([trace.number(own) for own in variables], scalar)
    return values[0], list(map(trace.renamed, numbers, variables))


@dataclass(frozen=True)
class Function:
    """A function of tensors, with what `_run.call` needs besides its arrays."""

    key: Hashable
    traced: Callable[..., Any]
    options: str
    forms: Sequence[Form]
    check: Callable[[], None] = lambda: None
    """Raises if the function is no longer the one that `key` was made for."""

    def __call__(self, given: Sequence[Array], listener: Listener | None = None) -> Any:
        places = [at for at, array in enumerate(given) if _frameworks.is_tracked(array)]
        structures: list[_trees.Structure] = []

        def completed(tensors: Sequence[Array]) -> list[Array]:
            replaced = dict(zip(places, tensors))
            return [replaced.get(at, array) for at, array in enumerate(given)]

        def run(tensors: Sequence[Array]) -> list[Array]:
            home, arrays = _frameworks.gather(completed(tensors))
            inputs = list(zip(arrays, self.forms))
            results, structure = _run.call(self.key, self.traced, self.options, home, inputs, listener)
            structures.append(structure)
            return results

        def pull_back(tensors: Sequence[Array], wanted: Sequence[int], cotangents: Sequence[Array]) -> Any:
            self.check()
            backward = self.backward(tuple(places[at] for at in wanted), cotangents)
            return backward([*completed(tensors), *cotangents])

        if places:
            results = _frameworks.autograd().Differentiable.apply(
                run, pull_back, *(given[at] for at in places)
            )
        else:
            results = run([])
        return _trees.unflatten(structures[0], results)

    def backward(self, wanted: tuple[int, ...], cotangents: Sequence[Array]) -> "Function":
        """From its arguments and its results' gradients, to the gradients of the `wanted` arguments."""
        count, leading = len(self.forms), _frameworks.batch_shape(form.leading for form in self.forms)

        def traced(*tensors: Tensor) -> list[Tensor]:
            def product(*variables: Tensor) -> Tensor:
                replaced = dict(zip(wanted, variables))
                results, _ = _trees.flatten(
                    self.traced(*(replaced.get(at, tensors[at]) for at in range(count)))
                )
                return sum(map(vdot, results, tensors[count:]), current().operand(0))

            return pulled_back([tensors[at] for at in wanted], product)[1]

        forms = [*self.forms, *(Form(leading, tuple(own.shape[len(leading) :])) for own in cotangents)]
        return replace(self, key=(self.key, "gradient", wanted), traced=traced, forms=forms)
