"""The arrays of NumPy, PyTorch, CuPy and JAX.

No framework is imported before the caller has passed one of its arrays. A `Home` is made for each
call, since it holds the framework's current stream.
"""

import functools
import importlib
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ._native import OnGpu, Stream

Array = Any
Shape = tuple[int, ...]

# DLPack's names for the default stream, and for no stream at all.
DEFAULT_STREAM, NO_STREAM = 1, -1


def check_real(is_real: bool, dtype: object) -> None:
    if not is_real:
        raise TypeError(f"the array must hold real numbers, not {dtype}")


class Home:
    """Where a call's arrays live and its results go. This one is NumPy."""

    gpu: int | None = None
    stream: Stream

    def convert(self, array: Array) -> Array:
        """The array in float32. It is not copied if it is that already."""
        array = np.asarray(array)
        if array.dtype == np.float32 and array.flags.aligned:
            return array
        check_real(np.can_cast(array.dtype, np.float64, "same_kind"), array.dtype)
        return array.astype(np.float32)

    def empty(self, shape: Shape) -> Array:
        return np.empty(shape, np.float32)

    def view(self, array: Array, shape: Shape) -> Array:
        """A converted or an empty array in another shape, as the compiled part takes it."""
        if isinstance(array, np.ndarray):
            return array.reshape(shape)
        if array.shape == shape:
            return self.export(array)
        return self.export(array).reshape(shape) or self.export(array.reshape(shape))

    def export(self, array: Array) -> OnGpu:
        raise NotImplementedError

    def stack(self, arrays: list[Array], shape: Shape) -> Array:
        """Finished arrays of its own, or on the host NumPy's, as one result."""
        return self.adopt((arrays[0] if len(arrays) == 1 else np.stack(arrays)).reshape(shape))

    def result(self, array: Array) -> Array:
        """An empty array that a run has filled, as the caller gets it."""
        return array

    def adopt(self, array: Array) -> Array:
        """A NumPy array, as the caller gets it."""
        return array

    def available(self) -> int:
        """The bytes that its GPU's allocator could give."""
        raise NotImplementedError

    def release(self) -> None:
        """Follows a call's last run, even one that has failed."""


class TorchOnHost(Home):
    """A tensor on a device other than CUDA's passes through the host."""

    def __init__(self, array: Array) -> None:
        self.device = array.device

    def convert(self, array: Array) -> Array:
        check_real(not array.is_complex(), array.dtype)
        return array.detach().float().numpy(force=True)

    def result(self, array: Array) -> Array:
        return sys.modules["torch"].from_numpy(array).to(self.device)

    adopt = result


@functools.cache
def torch_stream() -> Any:
    """The handle of a GPU's current stream. The public way takes a tenth of a small projection's time."""
    torch = sys.modules["torch"]
    return getattr(
        torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
    )


class TorchOnGpu(Home):
    def __init__(self, array: Array) -> None:
        self.torch, self.device = sys.modules["torch"], array.device
        self.gpu = self.device.index
        self.stream = Stream(self.device.index, torch_stream()(self.gpu))

    def convert(self, array: Array) -> Array:
        if array.dtype is self.torch.float32 and not array.requires_grad and not array.is_neg():
            return array
        check_real(not array.is_complex(), array.dtype)
        return array.detach().float().resolve_neg()

    def empty(self, shape: Shape) -> Array:
        return self.torch.empty(shape, dtype=self.torch.float32, device=self.device)

    def export(self, array: Array) -> OnGpu:
        return OnGpu(self.torch.to_dlpack(array), self.stream)

    def stack(self, arrays: list[Array], shape: Shape) -> Array:
        return (arrays[0] if len(arrays) == 1 else self.torch.stack(arrays)).reshape(shape).detach()

    def adopt(self, array: Array) -> Array:
        return self.torch.from_numpy(array).to(self.device)

    def available(self) -> int:
        cuda = self.torch.cuda
        return int(
            cuda.mem_get_info(self.gpu)[0] + cuda.memory_reserved(self.gpu) - cuda.memory_allocated(self.gpu)
        )


class CuPy(Home):
    def __init__(self, array: Array) -> None:
        self.cupy, self.device = sys.modules["cupy"], array.device
        self.gpu = self.device.id
        self.stream = Stream(self.device.id, self.cupy.cuda.get_current_stream(self.gpu).ptr)

    def convert(self, array: Array) -> Array:
        check_real(array.dtype.kind != "c", array.dtype)
        with self.device:
            return array.astype(np.float32, copy=False)

    def empty(self, shape: Shape) -> Array:
        with self.device:
            return self.cupy.empty(shape, np.float32)

    def export(self, array: Array) -> OnGpu:
        with self.device:
            return OnGpu(array.__dlpack__(stream=NO_STREAM), self.stream)

    def stack(self, arrays: list[Array], shape: Shape) -> Array:
        with self.device:
            return (arrays[0] if len(arrays) == 1 else self.cupy.stack(arrays)).reshape(shape)

    def adopt(self, array: Array) -> Array:
        with self.device:
            return self.cupy.asarray(array)

    def available(self) -> int:
        with self.device:
            return int(self.device.mem_info[0] + self.cupy.get_default_memory_pool().free_bytes())


class JaxOnHost(Home):
    def __init__(self, array: Array) -> None:
        self.jax, (self.device,) = sys.modules["jax"], array.devices()

    def adopt(self, array: Array) -> Array:
        return self.jax.device_put(array, self.device)

    def result(self, array: Array) -> Array:
        return self.adopt(array)


class JaxOnGpu(JaxOnHost):
    """JAX hides its own stream, so a run takes the default one, and DLPack orders the two."""

    def __init__(self, array: Array) -> None:
        super().__init__(array)
        self.gpu = array.__dlpack_device__()[1]
        self.stream = Stream(self.gpu, DEFAULT_STREAM)
        self.held: list[OnGpu] = []

    def convert(self, array: Array) -> Array:
        check_real(array.dtype.kind != "c", array.dtype)
        return array.astype(np.float32)

    def empty(self, shape: Shape) -> Array:
        return self.jax.numpy.zeros(shape, np.float32, device=self.device)

    def export(self, array: Array) -> OnGpu:
        self.held.append(OnGpu(array.__dlpack__(stream=DEFAULT_STREAM), self.stream))
        return self.held[-1]

    def result(self, array: Array) -> Array:
        return self.jax.numpy.from_dlpack(Filled(array, self.stream))

    def stack(self, arrays: list[Array], shape: Shape) -> Array:
        return (arrays[0] if len(arrays) == 1 else self.jax.numpy.stack(arrays)).reshape(shape)

    def available(self) -> int:
        statistics = self.device.memory_stats()
        return int(statistics["bytes_limit"] - statistics["bytes_in_use"])

    def release(self) -> None:
        # JAX would reuse the memory at once, so another thread holds it until the run is done.
        keeper().submit(lambda _: self.stream.synchronize(), self.held)
        self.held = []


@functools.cache
def keeper() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "sinograph")


class Filled:
    """Offers an array through DLPack, with its consumer waiting for the stream that fills it."""

    def __init__(self, array: Array, stream: Stream) -> None:
        self.array, self.stream = array, stream

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **_: object) -> Any:
        Stream(self.__dlpack_device__()[1], stream or DEFAULT_STREAM).follow(self.stream)
        return self.array.__dlpack__(stream=stream)


NUMPY = Home()


def is_from(framework: str, kind: str, array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get(framework), kind, ()))


def is_torch(array: object) -> bool:
    return is_from("torch", "Tensor", array)


@functools.cache
def autograd() -> Any:
    return importlib.import_module("._autograd", __package__)


def is_tracked(array: object) -> bool:
    return is_torch(array) and autograd().is_tracked(array)


def without_gradient(result: Array, inputs: Iterable[Array]) -> Array:
    """Makes PyTorch refuse a gradient through a result, which it would otherwise take as zero."""
    tracked = [array for array in inputs if is_tracked(array)]
    return autograd().Opaque.apply(result, *tracked) if tracked and is_torch(result) else result


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def home_of(array: Array) -> Home:
    if isinstance(array, np.ndarray | float):
        return NUMPY
    if is_torch(array):
        return TorchOnGpu(array) if array.is_cuda else TorchOnHost(array)
    if is_from("cupy", "ndarray", array):
        return CuPy(array)
    if is_from("jax.core", "Tracer", array):
        raise TypeError(
            "Sinograph cannot run inside jax.jit or jax.grad; call it outside, or by jax.pure_callback"
        )
    if is_from("jax", "Array", array):
        if len(array.devices()) > 1:
            raise ValueError("the array is sharded; put it on one device")
        return JaxOnGpu(array) if next(iter(array.devices())).platform == "gpu" else JaxOnHost(array)
    return NUMPY


def gather(arrays: Sequence[Array]) -> tuple[Home, list[Array]]:
    """The home of a call's results, and its arrays in float32: on that GPU, or else as NumPy's."""
    homes = [home_of(array) for array in arrays]
    on_gpu = [home for home in homes if home.gpu is not None]
    if len({(type(home), home.gpu) for home in on_gpu}) > 1:
        raise ValueError("the arrays are on different GPUs or of different frameworks; move them to one")
    first = next(iter(on_gpu or [home for home in homes if home is not NUMPY]), NUMPY)
    return first, [home.convert(array) for home, array in zip(homes, arrays)]


def batch_shape(leading: Iterable[Shape]) -> Shape:
    shapes = {tuple(shape) for shape in leading} - {()}
    try:
        return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    except ValueError:
        raise ValueError(f"the batch axes {sorted(shapes)} do not go together") from None
