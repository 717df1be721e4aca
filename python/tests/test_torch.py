import numpy as np
import pytest
from conftest import error, noise

torch = pytest.importorskip("torch")


def test_the_gradient_is_the_adjoint_and_has_a_gradient_too(cone, fan, tensor):
    for A, batch in [(cone, ()), (fan, (5,)), (cone.T, (2,))]:
        x, b, v = noise(batch + A.domain), noise(batch + A.range, 1), noise(batch + A.domain, 2)
        given = tensor(x).double().requires_grad_()
        (gradient,) = torch.autograd.grad((A(given) - tensor(b)).square().sum() / 2, given, create_graph=True)
        assert gradient.dtype == torch.float64 and error(gradient, A.T(A(x) - b)) < 1e-5
        (curvature,) = torch.autograd.grad((gradient * tensor(v)).sum(), given)
        assert error(curvature, A.T(A(v))) < 1e-5


def test_the_gradient_matches_a_finite_difference(fan, tensor):
    x, direction = tensor(noise(fan.domain)).requires_grad_(), tensor(noise(fan.domain, 1))

    def loss(x):
        return fan(x).mul_(0.2).double().sin().sum()

    loss(x).backward()
    difference = (loss(x + 0.01 * direction) - loss(x - 0.01 * direction)).item() / 0.02
    assert (x.grad * direction).sum().item() == pytest.approx(difference, rel=1e-2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_func_works(fan, tensor):
    x = tensor(noise((3, *fan.domain)))
    assert error(torch.func.vmap(fan)(x), fan(x)) == 0
    assert error(torch.func.jvp(fan, (x,), (2 * x,))[1], 2 * fan(x)) < 1e-6
    assert error(torch.func.grad(lambda x: fan(x).sum())(x[0]), fan.T(np.ones(fan.range))) < 1e-6


class Sinograms(torch.utils.data.Dataset):
    def __init__(self, A):
        self.A = A

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.A(noise(self.A.domain, index))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loaders_workers_project(fan, start):
    data = Sinograms(fan)
    truth = np.array([data[index] for index in range(4)])
    loader = torch.utils.data.DataLoader(data, 2, num_workers=2, multiprocessing_context=start, timeout=120)
    assert error(torch.cat(list(loader)), truth) < 1e-5
