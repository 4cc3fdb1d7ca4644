"""Runs one sample through both libraries, and compares results, arguments and gradients."""

import math
import re
from dataclasses import dataclass

import tenslet as ts
import torch
from parity import assert_close, tenslet_dtype, to_tenslet, to_torch

# How many values on the way to a half-precision gradient are themselves rounded, in any one sum.
GRADIENT_ROUNDINGS = 4


class Refused(Exception):
    """Tenslet does not take the sample, and has said so properly."""


@dataclass(frozen=True)
class Mode:
    compiled: bool = False
    noncontiguous: bool = False
    as_method: bool = False


EAGER = Mode()


def flatten(value):
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return [leaf for part in value for leaf in flatten(part)]
    return list(value) if isinstance(value, torch.Size) else [value]


class Call:
    """A sample's arguments, converted for one library."""

    def __init__(self, sample, convert_tensor, convert_dtype=lambda dtype: dtype):
        self.tensors = []
        self.convert_tensor = convert_tensor
        self.convert_dtype = convert_dtype
        self.arguments = self.convert([sample.input, *sample.args])
        self.keywords = {name: self.convert(value) for name, value in sample.kwargs.items()}

    def convert(self, value):
        if isinstance(value, torch.Tensor):
            made = self.convert_tensor(value.detach())
            self.tensors.append(made.requires_grad_() if value.requires_grad else made)
            return made
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.convert, value))
        return self.convert_dtype(value) if isinstance(value, torch.dtype) else value


def wide(dtype):
    return torch.float64 if dtype.is_floating_point else dtype


def call_pytorch(row, op, call):
    # Where PyTorch sees a card, some samples ask for it.
    on_host = {"device": "cpu"} if "device" in call.keywords else {}
    result = op(*call.arguments, **call.keywords | on_host)
    return flatten(row.expect(result) if row.expect else result)


def has_ties(x):
    return x.unique().numel() < x.numel()


def draw_gradients(results, dtypes):
    """For each result that has a history, the gradient to send back from it."""
    generator = torch.Generator().manual_seed(0)
    return {
        at: torch.randn(result.shape, generator=generator).to(dtypes[at])
        for at, result in enumerate(results)
        if isinstance(result, torch.Tensor) and result.grad_fn is not None
    }


def names_a_keyword(error, keywords):
    """Whether a TypeError is about a keyword that the function lacks, and not about a type."""
    if "unexpected keyword argument" in str(error):
        return True
    signatures, is_from_binding, _ = str(error).partition("Invoked with types")
    return bool(is_from_binding) and any(
        not re.search(rf"[( ]{name}:", signatures) for name in keywords
    )


def call_tenslet(row, sample, gradients, mode):
    """Gives the results, the tensors among the arguments and their gradients, all as PyTorch's."""

    def fetch(values):
        return [to_torch(x.detach()) if isinstance(x, ts.Tensor) else x for x in values]

    def run(sent):
        results = flatten(function(*call.arguments, **keywords))
        for at, gradient in sent.items():
            # A result of the wrong shape is a fault to report, and not a gradient to refuse.
            if results[at].requires_grad and results[at].shape == gradient.shape:
                results[at].backward(gradient.to(results[at].dtype), retain_graph=True)
        return [x.detach() if isinstance(x, ts.Tensor) else x for x in results]

    is_member = mode.as_method and isinstance(sample.input, torch.Tensor)
    function = row.counterpart(prefer_method=is_member)
    keywords = {}
    try:
        call = Call(sample, to_tenslet, tenslet_dtype)
        keywords = row.renamed(call.keywords)
        if "device" in keywords:
            keywords["device"] = ts.default_device()
        sent = {at: to_tenslet(gradient) for at, gradient in gradients.items()}
        results = (ts.compile(run) if mode.compiled else run)(sent)
        assert all(x.device == ts.default_device() for x in results if isinstance(x, ts.Tensor))
        return fetch(results), fetch(call.tensors), fetch(x.grad for x in call.tensors)
    except (ts.ArgumentError, ts.UnsupportedError) as error:
        raise Refused(str(error)) from error
    except TypeError as error:
        if names_a_keyword(error, keywords):
            raise Refused(f"it lacks one of the keywords {', '.join(keywords)}") from error
        raise


def assert_matches(what, actual, expected, **tolerance):
    if not isinstance(expected, torch.Tensor):
        assert actual == expected, f"{what} is {actual}, and not {expected}"
        return
    assert actual.shape == expected.shape, f"{what} is {actual.shape}, and not {expected.shape}"
    # Most are equal, which is much quicker to see.
    if not torch.equal(actual.to(expected.dtype), expected):
        try:
            assert_close(actual, expected, **tolerance)
        except AssertionError as error:
            raise AssertionError(f"{what}: {error}") from None


def assert_dtype(row, actual, expected):
    if expected.is_floating_point:
        allowed = [row.gives or expected]
    else:
        # Positions and new integer tensors are int32.
        allowed = [expected, torch.int32] if expected == torch.int64 else [expected]
    assert actual in allowed, f"the dtype is {actual}, and not {allowed[0]}"


def check(row, op, sample, mode=EAGER):
    """Raises Refused, or AssertionError for a wrong answer."""
    if mode.noncontiguous:
        sample = noncontiguous(sample)
    reference = Call(sample, torch.clone)
    expected = call_pytorch(row, op, reference)
    dtypes = [getattr(result, "dtype", None) for result in expected]
    if not row.same_dtype:
        reference = Call(sample, lambda x: x.to(wide(x.dtype), copy=True), wide)
        expected = call_pytorch(row, op, reference)

    bounds = row.random(sample) if row.random else None
    is_ambiguous = row.ties and has_ties(sample.input)
    has_reference = not is_ambiguous and not row.lacks_reference_gradient(sample)
    gradients = draw_gradients(expected, dtypes) if has_reference else {}
    results, tensors, our_gradients = call_tenslet(row, sample, gradients, mode)

    assert len(results) == len(expected), f"{len(results)} results, and not {len(expected)}"
    tolerance = {"roundings": row.roundings, "elementwise": "Ufunc" in type(op).__name__}
    for at, (result, wanted, dtype) in enumerate(zip(results, expected, dtypes, strict=True)):
        if dtype is not None:
            assert_dtype(row, result.dtype, dtype)
        if bounds or row.uninitialized or (is_ambiguous and at > 0):
            assert result.shape == wanted.shape, f"result {at} is {result.shape}"
        else:
            assert_matches(f"result {at}", result, wanted, **tolerance)
        if bounds:
            assert ((bounds[0] <= result) & (result <= bounds[1])).all(), f"not within {bounds}"
    for at, (tensor, wanted) in enumerate(zip(tensors, reference.tensors, strict=True)):
        assert_matches(f"argument {at} after the call", tensor, wanted.detach())
    if gradients and not bounds:
        outputs = [expected[at] for at in gradients]
        torch.autograd.backward(outputs, [g.to(expected[at].dtype) for at, g in gradients.items()])
        check_gradients(row, tensors, our_gradients, reference.tensors, gradients.values())


def check_gradients(row, tensors, gradients, references, sent):
    coarsest = max((g.dtype for g in sent), key=lambda dtype: torch.finfo(dtype).eps)
    for at, (tensor, actual, reference) in enumerate(
        zip(tensors, gradients, references, strict=True)
    ):
        if not reference.requires_grad:
            continue
        actual = torch.zeros_like(tensor) if actual is None else actual
        wanted = torch.zeros_like(reference) if reference.grad is None else reference.grad
        assert actual.dtype == tensor.dtype, f"gradient {at} is {actual.dtype}"
        if torch.finfo(coarsest).eps > torch.finfo(actual.dtype).eps:
            actual = actual.to(coarsest)
        roundings = row.roundings + GRADIENT_ROUNDINGS + row.cancellation(actual.dtype)
        assert_matches(f"gradient {at}", actual, wanted.to_dense(), roundings=roundings)


def noncontiguous(sample):
    """The same values, with a gap after each that holds what no result should show."""

    def spread(x):
        if not isinstance(x, torch.Tensor):
            return x
        gaps = torch.full_like(x, math.nan if x.is_floating_point() else 99)
        return torch.stack([gaps, x], -1).detach()[..., 1].requires_grad_(x.requires_grad)

    return sample.transform(spread)


def describe(value):
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, dict):
        return ", ".join(f"{name}={describe(part)}" for name, part in value.items())
    return repr(value)
