"""Python's operators in their reflected and in-place forms, which OpInfo does not sample."""

import operator

import pytest
import tenslet as ts
import torch
from parity import assert_close

INTEGER_OPERATORS = ["floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", INTEGER_OPERATORS)
def test_an_operator_of_integers_is_pythons(cpu, name):
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    values = [1, 2, 5, 13]
    x = ts.tensor(values, ts.int64)
    assert plain(-23, x).tolist() == [plain(-23, value) for value in values]
    assert plain(-x, 3).tolist() == [plain(-value, 3) for value in values]

    view = x[1:]
    assert in_place(view, 3) is view
    assert x.tolist() == [1, *(plain(value, 3) for value in values[1:])]


def test_bit_operators_keep_bools(cpu):
    mask = ts.tensor([False, True])
    results = [~mask, mask ^ True, True & mask, mask | mask]
    assert [result.tolist() for result in results] == [[True, False]] * 2 + [[False, True]] * 2
    assert {result.dtype for result in results} == {ts.bool}


@pytest.mark.parametrize("update", [operator.ipow, operator.imod])
@pytest.mark.parametrize("takes_a_number", [False, True])
def test_an_update_in_place_has_the_gradient_of_the_old_values(cpu, update, takes_a_number):
    def gradients(library):
        x = library.tensor([0.5, 4.0, 7.25], requires_grad=True)
        y = library.tensor([2.0, 1.5, 3.0], requires_grad=True)
        (update(x * 1, 3 if takes_a_number else y) + y).sum().backward()
        return x.grad, y.grad

    for ours, theirs in zip(gradients(ts), gradients(torch), strict=True):
        assert_close(ours, theirs)


def test_clamp_takes_its_bounds_under_either_name(cpu):
    x = ts.tensor([-2, 0, 9])
    assert x.clamp(min=0).tolist() == x.clamp(low=0).tolist() == [0, 0, 9]
    assert x.clamp(max=1).tolist() == ts.clamp(x, None, high=1).tolist() == [-2, 0, 1]


def test_a_number_past_int32_makes_int64(cpu):
    assert ts.where(ts.tensor([True, False]), 2**40, 0).tolist() == [2**40, 0]
    assert ts.arange(2**60, 2**60 + 2, dtype=ts.int64).tolist() == [2**60, 2**60 + 1]
    assert ts.full(3, 2**30, ts.int32).sum().item() == 3221225472
