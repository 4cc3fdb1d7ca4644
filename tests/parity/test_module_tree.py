"""Walking, loading and copying trees of modules, and the layers without state."""

import copy
from collections import OrderedDict

import pytest
import tenslet as ts
import torch
from parity import to_tenslet
from twins import assert_twins


def tree(package):
    nn = package.nn
    root, shared = nn.Module(), nn.Linear(2, 2)
    root.register_buffer("table", package.ones(2), persistent=False)
    root.register_buffer("absent", None)
    root.words = nn.Embedding(3, 2)
    root.body = nn.Sequential(OrderedDict(first=shared, act=nn.ReLU(), again=shared))
    root.heads = nn.ModuleDict({"b": nn.Linear(2, 3, bias=False), "a": nn.BatchNorm2d(2)})
    root.heads["b"].weight = root.words.weight
    root.gains = nn.ParameterList([nn.Parameter(package.ones(1)) for _ in range(2)])
    root.body[1] = nn.PReLU()
    return root


@pytest.mark.parametrize("method", ["parameters", "buffers", "modules", "children"])
def test_members_have_pytorchs_names_and_order(cpu, method):
    ours, theirs = tree(ts), tree(torch)
    named = getattr(ours, f"named_{method}")()
    assert [name for name, _ in named] == list(dict(getattr(theirs, f"named_{method}")()))
    assert len(getattr(ours, method)()) == len(named)
    assert sorted(ours.state_dict()) == sorted(theirs.state_dict())


def names_of(members):
    return [name for name, _ in members]


def test_what_is_assigned_again_comes_last_among_the_parameters(cpu):
    """Optimizers' saved states depend on this order, which commit f540084 had."""
    nn = ts.nn
    root = nn.Module()
    root.gain, root.head = ts.ones(1), nn.Embedding(1, 1)
    root.body = nn.Sequential(nn.Embedding(1, 1), nn.Linear(1, 1))
    root.body[1].a, root.body[1].b = ts.ones(1), ts.ones(1)
    root.head, root.gain, root.body[1].a = nn.Embedding(1, 1), ts.ones(1), ts.ones(1)
    setattr(root.body, "0", nn.Embedding(1, 1))
    body = [f"body.{name}" for name in ("1.weight", "1.bias", "1.b", "1.a", "0.weight")]
    for module in root, copy.deepcopy(root):
        assert names_of(module.named_parameters()) == [*body, "head.weight", "gain"]
        assert names_of(module.named_modules()) == ["", "head", "body", "body.0", "body.1"]
        assert [type(layer) for layer in module.body] == [nn.Embedding, nn.Linear]


def test_an_optimizers_state_finds_the_parameters_of_a_swapped_head(cpu):
    def stepped(parameters_of):
        root = ts.nn.Module()
        root.head, root.body = ts.zeros(2), ts.zeros(2)
        root.head = ts.ones(2)
        optimizer = ts.optim.AdamW(parameters_of(root))
        (root.head + 2 * root.body).sum().backward()
        optimizer.step()
        return {name: value.tolist() for name, value in optimizer.state_dict().items()}

    assert stepped(ts.nn.Module.parameters) == stepped(lambda root: [root.body, root.head])


class Digit(ts.nn.Module):
    def __init__(self, digit):
        super().__init__()
        self.digit = digit

    def forward(self, x):
        return 10 * x + self.digit


@pytest.mark.parametrize(
    ("edit", "digits", "names"),
    [
        (lambda s: s.insert(0, Digit(9)), 9123, "0 a b c"),
        (lambda s: s.insert(-1, Digit(9)), 1293, "a b 2 c"),
        (lambda s: s.extend([Digit(8), Digit(9)]), 12389, "a b c 0 1"),
        (lambda s: s.__delitem__(1), 13, "0 1"),
        (lambda s: s.__delitem__(slice(2)), 3, "0"),
        (lambda s: s.__setitem__(0, Digit(9)), 923, "a b c"),
        (lambda s: s.__setitem__(slice(2), [Digit(9)]), 93, "0 c"),
        (lambda s: setattr(s, "b", Digit(9)), 193, "a b c"),
    ],
)
def test_editing_a_sequential_of_named_children(cpu, edit, digits, names):
    layers = ts.nn.Sequential({"a": Digit(1), "b": Digit(2), "c": Digit(3)})
    run, x = ts.compile(layers), ts.tensor(0)
    assert run(x).item() == 123
    edit(layers)
    assert (layers(x).item(), run(x).item()) == (digits, digits)
    assert names_of(layers.named_children()) == names.split()


def test_editing_a_sequential_of_numbered_children(cpu):
    layers = ts.nn.Sequential(Digit(1), Digit(2), Digit(3))
    part = layers[1:]
    part.append(Digit(4))
    del part[0]
    part.insert(1, Digit(5))
    assert (part(0), names_of(part.named_children())) == (354, ["0", "1", "2"])
    assert (layers(0), layers[::-1](0)) == (123, 321)
    delattr(layers, "0")
    setattr(layers, "0", Digit(9))
    for child, message in (1, "expected a Module"), (layers, "cannot contain"):
        with pytest.raises(ts.ArgumentError, match=message):
            layers.insert(1, child)
    assert layers(0) == 923


def test_a_module_moves_and_is_cast_in_one_call(device):
    for arguments, keywords in [
        ((device, ts.float16), {}),
        ((), {"device": device, "dtype": ts.float16}),
    ]:
        layer = ts.nn.Linear(2, 2, device="cpu")
        assert layer.to(*arguments, **keywords) is layer
        assert (layer.weight.dtype, layer.weight.device) == (ts.float16, device)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("zeros_", ()),
        ("ones_", ()),
        ("constant_", (0.5,)),
        ("uniform_", (-1, 3)),
        ("normal_", (1, 0.5)),
        ("trunc_normal_", (0, 0.02)),
        ("trunc_normal_", (1, 2, -1, 2)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (5**0.5,)),
        ("kaiming_normal_", (0, "fan_out", "relu")),
    ],
)
def test_an_initializer_draws_from_pytorchs_distribution(cpu, name, arguments):
    ts.manual_seed(0)
    torch.manual_seed(0)
    weight = ts.nn.Conv2d(32, 128, 3).weight
    assert getattr(ts.nn.init, name)(weight, *arguments) is weight
    assert (weight.is_leaf, weight.requires_grad) == (True, True)
    theirs = getattr(torch.nn.init, name)(torch.empty(weight.shape), *arguments)
    ours, levels = torch.tensor(weight.detach().numpy()), torch.linspace(0.05, 0.95, 7)
    # Five standard errors of the difference between the outermost quantiles of normal samples.
    tolerance = 0.08 * theirs.std().item()
    torch.testing.assert_close(
        ours.quantile(levels), theirs.quantile(levels), rtol=0, atol=tolerance
    )


def test_modules_are_the_very_objects(cpu):
    root, seen, expected = tree(ts), [], []
    assert root.get_submodule("body.again") is dict(root.named_modules())["body.first"]
    assert root.apply(lambda module: seen.append(type(module).__name__)) is root
    tree(torch).apply(lambda module: expected.append(type(module).__name__))
    assert seen == expected
    assert root.named_parameters(recurse=False) == []
    assert (len(root.body), list(root.heads), len(root.body[1:])) == (3, ["b", "a"], 2)
    with pytest.raises(ts.ArgumentError, match="'body' has no child 'third'"):
        root.get_submodule("body.third")


def test_a_buffer_stays_out_of_the_state_when_it_is_replaced(cpu):
    root = tree(ts)
    root.table, root.absent = ts.zeros(3), ts.zeros(1)
    assert [name for name, _ in root.named_buffers(recurse=False)] == ["table", "absent"]
    assert ("table" in root.state_dict(), "absent" in root.state_dict()) == (False, True)


def test_loading_that_is_not_strict(cpu):
    layer = ts.nn.Linear(2, 2)
    keys = layer.load_state_dict({"bias": ts.ones(2), "other": ts.ones(1)}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["weight"], ["other"])
    assert layer.bias.tolist() == [1, 1]
    with pytest.raises(ts.ArgumentError, match="misshapen: bias"):
        layer.load_state_dict({"bias": ts.ones(3)}, strict=False)


def test_a_deep_copy_shares_within_itself_and_nothing_with_the_original(cpu):
    root = tree(ts).eval()
    root.settings = {"sizes": [1]}
    root.body.first.bias.requires_grad = False
    root.heads["a"].eps = 0.5
    made = copy.deepcopy(root)
    before = {name: value.tolist() for name, value in root.state_dict().items()}
    assert {name: value.tolist() for name, value in made.state_dict().items()} == before
    assert made.body.first is made.body.again is not root.body.first
    assert [(name, each.requires_grad) for name, each in made.named_parameters()] == [
        (name, each.requires_grad) for name, each in root.named_parameters()
    ]
    assert (made.heads["a"].eps, made.heads["a"].training) == (0.5, False)

    with ts.no_grad():
        for each in *made.parameters(), *made.buffers():
            each += 1
    made.settings["sizes"].append(2)
    made.heads["a"].eps = 0.25
    assert made.heads["b"].weight.tolist() == made.words.weight.tolist()
    assert {name: value.tolist() for name, value in root.state_dict().items()} == before
    assert (root.settings, root.heads["a"].eps, root.table.tolist()) == (
        {"sizes": [1]},
        0.5,
        [1, 1],
    )


class Doubled(ts.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda block: None,
        lambda block: setattr(block, "linear1", Doubled(32, 64)),
        lambda block: block.to_fp8(),
        lambda block: ts.nn.quantize(block, "q8_0"),
    ],
    ids=["plain", "python child", "fp8", "quantized"],
)
def test_a_deep_copy_of_a_built_in_block_computes_the_same(cpu, change):
    block, x = ts.nn.EncoderBlock(32, 2, 64), ts.randn((3, 32))
    change(block)
    with ts.no_grad():
        expected, made = block(x).tolist(), copy.deepcopy(block)
        block.load_state_dict({"linear2.bias": ts.ones(32)}, strict=False)
        assert made(x).tolist() == expected


@pytest.mark.parametrize(
    "wrap",
    [ts.checkpoint, ts.compile, lambda f: ts.custom_gradient(f, lambda *_: None)],
    ids=["checkpoint", "compile", "custom_gradient"],
)
def test_the_wrappers_in_a_deep_copy_run_its_own_layers(cpu, wrap):
    class Model(ts.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = ts.nn.PReLU(init=0.5)
            self.of_child = wrap(self.layer)
            self.of_method = wrap(self.forward)

        def forward(self, x):
            return self.layer(x)

        decorated = wrap(forward)

        def results(self):
            with ts.no_grad():
                runs = self.of_child, self.of_method, self.decorated
                return [run(ts.tensor([-1.0])).item() for run in runs]

    model = Model()
    assert model.results() == [-0.5] * 3
    made = copy.deepcopy(model)
    ts.nn.init.constant_(made.layer.weight, 2)
    assert (model.results(), made.results()) == ([-0.5] * 3, [-2] * 3)


def test_deep_copies_of_tensors_keep_their_views(device):
    x = ts.tensor([1.0, 2.0, 3.0], requires_grad=True)
    base, view = copy.deepcopy((x, x[1:]))
    view.sum().backward()
    assert (base.grad.tolist(), view.tolist(), x.grad) == ([0, 1, 1], [2, 3], None)


def test_a_deep_copy_of_a_tensor_with_a_history_is_a_new_leaf(device):
    x = ts.tensor([1.0, 2.0], requires_grad=True)
    for original in x * 2, x[1:]:
        made = copy.deepcopy(original)
        made.sum().backward()
        assert (made.is_leaf, made.tolist(), x.grad) == (True, original.tolist(), None)
        assert made.grad.tolist() == [1] * len(made)


def test_the_tensor_attributes_of_a_deep_copy_are_its_members(cpu):
    root, whole = ts.nn.Module(), ts.ones((2, 2), requires_grad=True)
    root.row, root.gain = whole[0], ts.ones(2)
    root.register_buffer("mean", ts.zeros(1))
    root._alias, root._last = root.gain, root.gain * 2
    made = copy.deepcopy(root)
    (made.row + made.gain + made._alias + made._last).sum().backward()
    made.mean += 1
    assert [each.grad.tolist() for each in made.parameters()] == [[[1, 1], [0, 0]], [2, 2]]
    assert made.state_dict()["mean"].tolist() == [1]
    assert (whole.grad, root.gain.grad, root.mean.tolist()) == (None, None, [0])


def test_an_rms_norm_without_eps_takes_pytorchs(cpu):
    torch.manual_seed(0)
    # The twin runs in float64, whose own epsilon it would take.
    theirs = torch.nn.RMSNorm(4, eps=torch.finfo(torch.float32).eps)
    assert_twins(ts.nn.RMSNorm(4, eps=None), theirs, 1e-3 * torch.randn(3, 4))


def labels():
    return torch.tensor([0, 3, 1])


def floats():
    return torch.rand(3, 4)


# A class, its positional arguments, its keywords, and what makes a target.
LAYERS = [
    *((name, (), {}, None) for name in ("Identity", "Flatten", "ReLU", "ReLU6", "GELU", "SiLU")),
    *((name, (), {}, None) for name in ("Mish", "SELU", "Sigmoid", "LogSigmoid", "Tanh", "GLU")),
    *((name, (), {}, None) for name in ("Tanhshrink", "Softsign", "Hardsigmoid", "Hardswish")),
    *(
        (name, (0.3,), {}, None)
        for name in ("LeakyReLU", "ELU", "CELU", "Hardshrink", "Softshrink")
    ),
    *((name, (0,), {}, None) for name in ("Softmax", "LogSoftmax", "Softmin")),
    ("GELU", ("tanh",), {}, None),
    ("Softplus", (2, 1), {}, None),
    ("Hardtanh", (-0.5, 0.25), {}, None),
    ("Threshold", (0.1, 5), {}, None),
    ("Unflatten", (1, (2, 2)), {}, None),
    ("PReLU", (4, 0.1), {}, None),
    ("LayerNorm", ((3, 4),), {"bias": False}, None),
    ("LayerNorm", (4, 1e-3, False), {}, None),
    ("RMSNorm", ([3, 4], 1e-3), {}, None),
    ("RMSNorm", (4, 1e-3), {"elementwise_affine": False}, None),
    ("CosineSimilarity", (0,), {}, floats),
    ("MSELoss", (), {"reduction": "none"}, floats),
    ("L1Loss", (), {"reduction": "sum"}, floats),
    ("SmoothL1Loss", (), {"beta": 0.5}, floats),
    ("HuberLoss", ("sum", 0.5), {}, floats),
    ("KLDivLoss", (), {"reduction": "batchmean", "log_target": True}, floats),
    ("BCEWithLogitsLoss", (), {"pos_weight": torch.arange(4.0)}, floats),
    ("NLLLoss", (torch.arange(4.0),), {"ignore_index": 1}, labels),
    ("CrossEntropyLoss", (torch.arange(4.0),), {"label_smoothing": 0.1}, labels),
]


@pytest.mark.parametrize(("name", "args", "kwargs", "target"), LAYERS, ids=[x[0] for x in LAYERS])
def test_a_layer_is_pytorchs(cpu, name, args, kwargs, target):
    def converted(value):
        return to_tenslet(value) if isinstance(value, torch.Tensor) else value

    torch.manual_seed(0)
    ours = getattr(ts.nn, name)(
        *map(converted, args), **{k: converted(v) for k, v in kwargs.items()}
    )
    arguments = torch.randn(3, 4), *([target()] if target else [])
    assert_twins(copy.deepcopy(ours), getattr(torch.nn, name)(*args, **kwargs), *arguments)


def test_binary_cross_entropy_of_probabilities(cpu):
    torch.manual_seed(0)
    assert_twins(ts.nn.BCELoss(), torch.nn.BCELoss(), floats(), floats())


@pytest.mark.parametrize("padding_idx", [1, -1])
def test_the_padding_row_is_zero_and_gets_no_gradient(device, padding_idx):
    ours = ts.nn.Embedding(num_embeddings=4, embedding_dim=2, padding_idx=padding_idx)
    assert (ours.padding_idx, ours.weight[padding_idx].tolist()) == (padding_idx % 4, [0, 0])
    assert_twins(ours, torch.nn.Embedding(4, 2, padding_idx), torch.tensor([[1, 3], [0, 1]]))
    with pytest.raises(ts.ArgumentError, match=r"padding_idx must be in \[-4, 4\)"):
        ours.padding_idx = 4


def test_inplace_writes_to_the_input(cpu):
    x = ts.tensor([-1.0, 2.0], requires_grad=True)
    y = x * 1
    ts.nn.LeakyReLU(0.5, inplace=True)(y)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([-0.5, 2], [0.5, 1])


def test_a_keyword_that_a_layer_lacks_is_refused_with_those_that_it_has():
    with pytest.raises(TypeError, match=r"Softmax.*'dim'\. It takes: axis$"):
        ts.nn.Softmax(dim=1)


def test_a_replay_follows_options_and_containers(cpu):
    layers = ts.nn.ModuleDict({"act": ts.nn.Sequential(ts.nn.LeakyReLU(0.5))})
    run, x = ts.compile(lambda x: layers["act"](x)), ts.tensor(-1.0)
    seen = [run(x).item()]
    layers["act"][0].negative_slope = 0.25
    seen.append(run(x).item())
    layers["act"] = ts.nn.Identity()
    assert [*seen, run(x).item()] == [-0.5, -0.25, -1]


def test_a_replay_follows_the_options_of_padding(cpu):
    layer = ts.nn.ConstantPad1d(1, 0.0)
    run, x = ts.compile(layer), ts.ones(1)
    assert run(x).tolist() == [0, 1, 0]
    layer.padding = (2, 0)
    assert run(x).tolist() == [0, 0, 1]
    layer.value = 5.0
    assert run(x).tolist() == [5, 5, 1]
