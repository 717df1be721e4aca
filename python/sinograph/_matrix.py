"""Dense matrices and their factorizations, for use under `jit`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._tensor import Operand, Tensor, Value, count, current


def matrices(operation: str, *arguments: Any) -> list["Matrix"]:
    trace = current()
    trace.is_brief = False
    return [
        Matrix(trace, number, rows, columns)
        for number, (rows, columns) in trace.record(operation, *arguments)
    ]


def matrix(operation: str, *arguments: Any) -> "Matrix":
    return matrices(operation, *arguments)[0]


def identity(order: int, dtype: DTypeLike = np.float64) -> "Matrix":
    """The identity matrix, in float64 or float32."""
    return matrix("identity", count("the order", order), np.dtype(dtype).name)


def planes_as_columns(x: Operand, dtype: DTypeLike = np.float64) -> "Matrix":
    """The matrix with a column for each plane of three axes. So a volume has one for each slice."""
    return matrix("planes_as_columns", current().operand(x), np.dtype(dtype).name)


class Matrix(Value):
    """A dense matrix of float64 or float32. `@` is the product, and `+` and `-` go entry by entry.

    A loop can use a matrix, and carries only tensors.
    """

    def __init__(self, trace: Any, number: int, rows: int, columns: int) -> None:
        super().__init__(trace, number)
        self.shape = (rows, columns)

    def __repr__(self) -> str:
        return f"Matrix{self.shape}"

    def __matmul__(self, other: "Matrix") -> "Matrix":
        return matrix("product", self, checked(other))

    def __add__(self, other: "Matrix") -> "Matrix":
        return self.add_scaled(1, other)

    def __sub__(self, other: "Matrix") -> "Matrix":
        return self.add_scaled(-1, other)

    @property
    def T(self) -> "Matrix":
        """The transpose. As the first factor of a product it costs nothing."""
        return matrix("transposed", self)

    def diagonal(self) -> "Matrix":
        """A square matrix's diagonal, as one column."""
        return matrix("diagonal", self)

    def add_diagonal(self, number: Operand) -> "Matrix":
        """Adds a scalar to a square matrix's diagonal."""
        return matrix("add_diagonal", self, current().operand(number))

    def add_scaled(self, factor: Operand, other: "Matrix") -> "Matrix":
        """Adds another matrix, times a scalar."""
        return matrix("add_scaled", self, current().operand(factor), checked(other))

    def columns_as_planes(self, plane: tuple[int, int]) -> Tensor:
        """The reverse of `planes_as_columns`, for planes of this shape."""
        return current().tensor("columns_as_planes", self, [count("a side", side) for side in plane])

    def cholesky(self) -> "Cholesky":
        """Factors the symmetric matrix that has this lower triangle. It must be positive definite."""
        return Cholesky(self._trace, current().record("cholesky", self)[0][0])

    def lu(self) -> "LU":
        """Factors a square matrix that has an inverse."""
        return LU(self._trace, current().record("lu", self)[0][0])

    def eigh(self) -> tuple["Matrix", "Matrix"]:
        """A symmetric matrix's eigenvalues as one rising column, and a column of vector for each."""
        values, vectors = matrices("eigen", self)
        return values, vectors

    def eigvalsh(self) -> "Matrix":
        """The values of `eigh`, which come sooner without the vectors."""
        return matrix("eigenvalues", self)


def checked(other: Matrix) -> Matrix:
    if not isinstance(other, Matrix):
        raise TypeError(f"this needs a matrix, not {other!r}; make one with planes_as_columns")
    return other


class Cholesky(Value):
    """A symmetric, positive definite matrix A as `L @ L.T`."""

    def solve(self, right: Matrix) -> Matrix:
        """The X for which `A @ X` is `right`."""
        return matrix("cholesky_solve", self, checked(right))

    def inverse(self) -> Matrix:
        """The inverse of A."""
        return matrix("inverse", self)

    def lower(self) -> Matrix:
        """The lower triangular L."""
        return matrix("lower", self)


class LU(Value):
    """A square matrix A as a product of triangles."""

    def solve(self, right: Matrix, transposed: bool = False) -> Matrix:
        """The X for which `A @ X`, or `A.T @ X`, is `right`."""
        return matrix("lu_solve_transposed" if transposed else "lu_solve", self, checked(right))
