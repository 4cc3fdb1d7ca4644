"""What OpInfo's samples do not show of subscripts, indexing and shaping."""

import random

import numpy as np
import pytest
import tenslet as ts
import torch
from parity import assert_close, to_tenslet, to_torch, widen

SHAPE = (4, 3, 5, 2)


def draw_key(draw):
    """A key for SHAPE that may have any kind of entry, and whose indices broadcast together."""
    count = draw.choice([1, 2])

    def entry(size):
        def indices(*shape):
            return np.reshape([draw.randrange(-size, size) for _ in range(np.prod(shape))], shape)

        def bound():
            return draw.choice([None, draw.randint(-size - 1, size + 1)])

        return draw.choice(
            [
                draw.randrange(-size, size),
                slice(None),
                slice(bound(), bound(), draw.choice([2, -1, -2])),
                slice(None, None, -1),
                indices(count).tolist(),
                indices(3, 1),
                np.isin(np.arange(size), draw.sample(range(size), count)),
            ]
        )

    key = [entry(size) for size in SHAPE]
    start = draw.randint(0, len(key))
    key[start : start + draw.randint(0, 2)] = [...]
    if draw.random() < 0.3:
        key.insert(draw.randint(0, len(key)), None)
    return tuple(key)


def places_of(key):
    """The row-major positions that a key names. Unlike NumPy, PyTorch applies integers first."""
    places = torch.arange(int(np.prod(SHAPE))).reshape(SHAPE)
    theirs = list(key)
    ellipsis = next(at for at, entry in enumerate(key) if entry is ...)
    for at, entry in enumerate(key):
        if isinstance(entry, slice) and (entry.step or 1) < 0:
            before = sum(other is not None for other in key[:at])
            axis = before if at < ellipsis else -sum(other is not None for other in key[at:])
            places = places.index_select(axis, torch.tensor(range(SHAPE[axis])[entry]).long())
            theirs[at] = slice(None)
        elif isinstance(entry, np.ndarray):
            theirs[at] = torch.from_numpy(entry)
    return places[tuple(theirs)]


def with_gaps(x):
    """A copy whose axes lie in another order, and no two of which can merge."""
    base = ts.zeros([size + 1 for size in reversed(x.shape)], x.dtype)
    return base.T[tuple(slice(size) for size in x.shape)].copy_(x)


def keys_for(device):
    draw = random.Random(0)
    return [draw_key(draw) for _ in range(150 if device == "cpu" else 3)]


@pytest.mark.parametrize("layout", [ts.Tensor.clone, with_gaps])
def test_subscripts_read_and_write(layout, device):
    torch.manual_seed(0)
    for key in keys_for(device):
        places = places_of(key)
        flat, values = torch.randint(99, (int(np.prod(SHAPE)),)), torch.randint(99, places.shape)
        x = layout(to_tenslet(flat.reshape(SHAPE)))
        assert x[key].tolist() == flat[places].tolist(), key
        x[key] += 3
        flat[places] += 3
        assert x.flatten().tolist() == flat.tolist(), key
        x[key] = to_tenslet(values)
        flat.numpy()[places.flatten().numpy()] = values.flatten().numpy()
        assert x.flatten().tolist() == flat.tolist(), key


@pytest.mark.parametrize("layout", [ts.Tensor.clone, with_gaps])
def test_gradients_pass_through_subscripts(layout, cpu):
    torch.manual_seed(0)
    for key in keys_for("cpu"):
        places, weights = places_of(key), torch.randn(SHAPE)
        x = ts.ones(SHAPE, requires_grad=True)
        value = ts.ones(places.shape, requires_grad=True)
        y = layout(x)
        read = y[key].sum()
        y[key] = value
        (read + (y * to_tenslet(weights)).sum()).backward()

        places, weights = places.flatten(), weights.flatten().double()
        reads = torch.bincount(places, minlength=len(weights))
        assert_close(x.grad.flatten(), reads + weights * (reads == 0))
        is_last = [place not in places[at + 1 :] for at, place in enumerate(places)]
        assert_close(value.grad.flatten(), weights[places] * torch.tensor(is_last))


def test_a_compiled_function_writes_through_masks_and_indices(device):
    def step(x, mask, rows, library=ts):
        x[mask] = -1
        x[:, mask[0]] = x[:, :1] * 2
        x[rows, rows] += 5
        picked = x[[2, 0]].repeat_interleave(rows, 0, output_size=3)
        return library.cat([x.masked_scatter(mask, x.T), picked])

    compiled = ts.compile(step)
    for seed, rows in enumerate([[1, 2], [2, 1]]):
        torch.manual_seed(seed)
        theirs = torch.randn(3, 4), torch.rand(3, 4) < 0.5, torch.tensor(rows)
        ours = [to_tenslet(tensor) for tensor in theirs]
        assert_close(compiled(*ours), step(*theirs, torch).double())
        assert_close(ours[0], theirs[0].double())


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("indexing by a mask", lambda x: x[x > 0]),
        ("indexing by a mask", lambda x: x.index_put([x > 0], x)),
        ("masked_select", lambda x: x.masked_select(x > 0)),
        ("one_hot", ts.one_hot),
        ("bincount", ts.bincount),
        ("repeat_interleave", lambda x: x.repeat_interleave(x)),
    ],
)
def test_compile_refuses_a_size_that_depends_on_the_data(name, function, cpu):
    x = ts.tensor([1, 2])
    assert function(x).numel() > 0
    with pytest.raises(ts.UnsupportedError, match=name):
        ts.compile(function)(x)


@pytest.mark.parametrize(
    "key", [[2], ([0], [-3]), ([0, 1], [0, 1, 0]), [True], [0.5], [slice(1)], ts.float32]
)
def test_a_bad_index_is_an_index_error(key, cpu):
    x = ts.zeros((2, 2))
    with pytest.raises(ts.IndexingError):
        x[key]
    with pytest.raises(ts.IndexingError):
        x[key] = 1
    assert x.tolist() == [[0, 0], [0, 0]]


def test_a_list_or_an_array_is_assigned_in_the_dtype_of_the_tensor(device):
    x = ts.zeros((3, 2), ts.int64)
    x[0] = [1, 2**53 + 1]
    x[[1]] = np.array([[3.5, 4]])
    x[2] = np.float32(5)
    assert x.tolist() == [[1, 2**53 + 1], [3, 4], [5, 5]]
    for value in "12", [[x[0, 0], 1]]:
        with pytest.raises(TypeError):
            x[:1] = value


def test_unusual_keys(cpu):
    theirs = torch.arange(24).reshape(2, 3, 4)
    ours, one = to_tenslet(theirs), torch.tensor(1)
    for key in [True, False, [], (0, True), (one, slice(None), [0, 1]), (..., one), slice(one)]:
        entries = key if isinstance(key, tuple) else (key,)
        converted = tuple(to_tenslet(entry) if entry is one else entry for entry in entries)
        assert_close(ours[converted], theirs[key])
    pixels = ts.tensor([1, 200, 3], ts.uint8)
    pixels[pixels.to(ts.int32) > 2] = 255
    assert pixels[:: ts.tensor(-1)].tolist() == [255, 255, 1]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integers_add_exactly(dtype, device):
    torch.manual_seed(0)
    most = torch.iinfo(dtype).max
    x, source = torch.randint(most, (5, 3), dtype=dtype), torch.randint(most, (40, 3), dtype=dtype)
    index = torch.randint(4, (40,))
    result = to_tenslet(x).index_add(0, to_tenslet(index), to_tenslet(source))
    assert result.tolist() == x.index_add(0, index, source).tolist()


def test_repeated_indices_give_the_same_bits(device):
    torch.manual_seed(0)
    theirs = torch.zeros(3, 7, 8), torch.randint(7, (3, 900, 1)), torch.randn(3, 900, 8)
    x, index, source = (to_tenslet(tensor) for tensor in theirs)
    runs = [to_torch(x.scatter_add(1, index.expand(3, 900, 8), source)) for _ in range(3)]
    assert all(torch.equal(runs[0], run) for run in runs)
    expected = theirs[0].double().scatter_add(1, theirs[1].expand(3, 900, 8), theirs[2].double())
    assert_close(runs[0], expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index, y: x.scatter_(0, index.expand(2, 3), y),
        lambda x, index, y: x.scatter_add_(0, index.expand(2, 3), y),
        lambda x, index, y: x.index_add_(0, index[:, 0], y, alpha=3),
        # PyTorch's own gradient fails on a negative index.
        lambda x, index, y: x.index_fill_(
            0, -index[:, 0] % 3 if torch.is_tensor(x) else -index[:, 0], y[0, 0]
        ),
        lambda x, index, y: x.index_put_([index[:, 0]], y, accumulate=True),
        lambda x, index, y: x.masked_fill_(x > 0, y[0, 0]),
        lambda x, index, y: x.masked_scatter_(x[:, :1] > x[:, :1].mean(), y),
        lambda x, index, y: x.fill_(y[0, 0]),
        lambda x, index, y: x.zero_(),
    ],
)
def test_writes_in_place_reach_the_base_and_its_history(function, cpu):
    torch.manual_seed(0)
    tensors = torch.randn(3, 4), torch.tensor([[2], [0]]), torch.randn(2, 3), torch.randn(3, 4)
    results = []
    for convert in (to_tenslet, widen):
        leaf, index, y, weights = map(convert, tensors)
        base = leaf.requires_grad_() * 1
        view = base[:, 1:]
        assert function(view, index, y.requires_grad_()) is view
        ((base * weights).sum() + y.sum()).backward()
        results.append((base, leaf.grad, y.grad))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs.detach())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_many_parts_are_joined_in_few_launches(dtype, device):
    torch.manual_seed(0)
    theirs = [torch.randint(99, (3, 8)).to(dtype) for _ in range(9)]
    ours = [to_tenslet(part) for part in theirs]
    before = ts.stats().launches
    joined = ts.cat(ours, 1)
    assert ts.stats().launches - before == 3
    assert torch.equal(to_torch(joined), torch.cat(theirs, 1))
    assert torch.equal(to_torch(ts.stack(ours, -1)), torch.stack(theirs, -1))


def test_randint_is_uniform_and_the_same_on_every_device(device):
    def draw(place):
        ts.manual_seed(5)
        return ts.randint(-(2**62), 2**61, (6000,), dtype=ts.int64, device=place).numpy()

    drawn = draw(device)
    assert (drawn == draw("cpu")).all()
    for counts in np.bincount(drawn % 6), np.bincount((drawn >> 60) + 4):
        # Five standard deviations.
        assert len(counts) == 6 and abs(counts - 1000).max() < 145


@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize(("include_self", "share"), [(True, 1 / 3), (False, 1 / 2)])
def test_equal_extremes_share_the_whole_gradient(device, reduce, include_self, share):
    x, source = ts.ones((1,)).requires_grad_(), ts.ones((2,)).requires_grad_()
    result = x.scatter_reduce(0, ts.tensor([0, 0]), source, reduce, include_self=include_self)
    result.sum().backward()
    assert source.grad.tolist() == pytest.approx([share, share])
    assert x.grad.item() == pytest.approx(1 - 2 * share)
