import numpy as np
import pytest

from fastsgd.core.losses import LOSSES
from fastsgd.core.settings import LOSS_NAMES
from tests.solve.optimizers.reference import LOSS_FORMULAS

AGREEMENTS = np.linspace(-6, 6, 241) + 0.013  # clear of the kinks at -1, 0 and 1
each_loss = pytest.mark.parametrize("name", LOSSES)


def test_every_registered_loss_is_a_setting():
    assert tuple(LOSSES) == LOSS_NAMES


@each_loss
def test_value_is_the_textbook_formula(name):
    np.testing.assert_allclose(LOSSES[name].value(AGREEMENTS), LOSS_FORMULAS[name][0](AGREEMENTS), rtol=1e-12)


@each_loss
def test_slope_passes_finite_differences(name):
    loss, h = LOSSES[name], 1e-6
    estimate = (loss.value(AGREEMENTS + h) - loss.value(AGREEMENTS - h)) / (2 * h)
    np.testing.assert_allclose(loss.slope(AGREEMENTS), estimate, atol=1e-7)


@each_loss
def test_huge_margins_stay_finite(name):
    z = np.array([-1e30, -800, -40, 40, 800, 1e30])
    with np.errstate(over="raise", invalid="raise"):
        assert np.isfinite([LOSSES[name].value(z), LOSSES[name].slope(z)]).all()


@each_loss
@pytest.mark.parametrize("rate", [0.02, 0.5, 0.7])
def test_no_constant_beats_the_best_constant(name, rate):
    loss = LOSSES[name]

    def risk(margins):
        return rate * loss.value(margins) + (1 - rate) * loss.value(-margins)

    assert risk(np.array([loss.best_constant(rate)]))[0] <= risk(AGREEMENTS).min() + 1e-12


@pytest.mark.parametrize("name", [name for name, loss in LOSSES.items() if loss.probability])
def test_the_best_constant_has_the_base_rate_as_its_probability(name):
    loss, rates = LOSSES[name], [0.001, 0.3, 0.9]
    np.testing.assert_allclose(
        loss.probability(np.array([loss.best_constant(each) for each in rates])), rates
    )
