// What the table of cases leaves out: batch norm, im2col, the layers, fusion and bad arguments.
#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Convolution);

Tensor leaf(const Shape& shape) { return randn(shape).set_requires_grad(); }

/// The result, and the gradients that a fixed weighting of it gives the leaves.
std::vector<Tensor> with_gradients(const Tensor& result, const std::vector<Tensor>& leaves) {
  result.backward(sin(arange(result.numel(), float32)).reshape(result.shape()));
  std::vector all{result.detach()};
  for (const Tensor& each : leaves) {
    all.push_back(each.grad());
    each.set_grad({});
  }
  return all;
}

void expect_same(const Tensor& got, const Tensor& expected, const std::vector<Tensor>& leaves) {
  const std::vector<Tensor> ours = with_gradients(got, leaves);
  const std::vector<Tensor> theirs = with_gradients(expected, leaves);
  for (std::size_t at = 0; at < ours.size(); ++at)
    EXPECT_TRUE(is_close(ours[at], theirs[at])) << at;
}

TEST_P(Convolution, IsTheWeightsTimesIm2col) {
  const Tensor x = leaf({2, 3, 6, 5});
  const Tensor weight = leaf({4, 3, 3, 2});
  const Tensor bias = leaf({4});
  const Tensor columns = im2col(x, {3, 2}, {{2, 1}, {1, 2}, {1, 2}});
  EXPECT_TRUE(columns.is_contiguous());
  const Tensor product = matmul(weight.reshape({4, -1}), columns) + bias.unsqueeze(1);
  expect_same(conv2d(x, weight, bias, {{2, 1}, {1, 2}, {1, 2}}),
              product.reshape({4, 2, 3, 7}).transpose(0, 1), {x, weight, bias});
}

TEST_P(Convolution, OfOneAxisIsChannelsLast) {
  const Tensor x = leaf({2, 4, 9});
  const nn::Conv1d layer({.in = 4, .out = 6, .size = 3, .stride = 2, .padding = 1, .groups = 2});
  EXPECT_EQ(layer.weight().strides(), (Strides{6, 1, 2}));
  EXPECT_EQ(layer(x).strides(), (Strides{30, 1, 6}));
  const Tensor flat = conv2d(x.unsqueeze(2), layer.weight().unsqueeze(2), layer.bias(),
                             {.stride = 2, .padding = {0, 1}, .groups = 2});
  expect_same(layer(x), flat.squeeze(2), {x, layer.weight()});
}

TEST_P(Convolution, TakesEmptyOperands) {
  const Tensor weight = leaf({2, 3, 1, 1});
  sum(conv2d(zeros({0, 3, 4, 4}), weight)).backward();
  EXPECT_EQ(floats(weight.grad()), Floats(6, 0));
  EXPECT_EQ(floats(conv2d(zeros({1, 0, 1, 2}), zeros({2, 0, 1, 1}), tensor(Floats{1, 2}))),
            (Floats{1, 1, 2, 2}));
  EXPECT_EQ(max_pool2d(zeros({0, 3, 4, 4}), 2).shape(), (Shape{0, 3, 2, 2}));
  EXPECT_EQ(im2col(zeros({0, 3, 4, 4}), 2).shape(), (Shape{12, 0}));
  EXPECT_EQ(nn::BatchNorm2d({.channels = 3})(zeros({0, 3, 4, 4})).numel(), 0);
}

TEST_P(Convolution, BatchNormMatchesItsDefinition) {
  const Tensor x = leaf({3, 4, 5, 2});
  const Tensor weight = leaf({4});
  const Tensor bias = leaf({4});
  const auto spread = [](const Tensor& vector) { return vector.reshape({4, 1, 1}); };
  const auto plain = [&](const Tensor& centre, const Tensor& variance) {
    return (x - spread(centre)) * rsqrt(spread(variance) + 1e-5) * spread(weight) + spread(bias);
  };
  const Tensor centre = mean(x, {0, 2, 3});
  const Tensor variance = mean((x - spread(centre)) * (x - spread(centre)), {0, 2, 3});
  const Tensor running_mean = zeros({4});
  const Tensor running_var = ones({4});
  expect_same(batch_norm(x, running_mean, running_var, weight, bias, {.training = true}),
              plain(centre, variance), {x, weight, bias});
  EXPECT_TRUE(is_close(running_mean, 0.1 * centre.detach()));
  EXPECT_TRUE(is_close(running_var, 0.9 + 0.1 * 30 / 29 * variance.detach()));
  expect_same(batch_norm(x, running_mean, running_var, weight, bias),
              plain(running_mean, running_var), {x, weight, bias});
}

TEST_P(Convolution, BatchNormVarianceDoesNotCancel) {
  const Tensor x = tensor(Floats{30000, 30002, 30004, 30006}, Shape{4, 1});
  EXPECT_TRUE(is_close(batch_norm(x, {}, {}, {}, {}, {.training = true}),
                       tensor(Floats{-1.341639F, -0.447213F, 0.447213F, 1.341639F}, Shape{4, 1})));
}

TEST_P(Convolution, RunningStatisticsAreStateButNotParameters) {
  nn::BatchNorm2d norm({.channels = 2, .momentum = 0.5F});
  norm.to(bfloat16);
  EXPECT_EQ(norm.parameters().size(), 2);
  EXPECT_EQ(norm.state_dict().size(), 5);
  auto step = compile([&](const Tensor& x) { return norm(x).detach(); });
  const Tensor x = full({2, 2, 1, 1}, 8, bfloat16);
  step(x);
  step(x);
  norm.eval();
  EXPECT_EQ(step(x).dtype(), bfloat16);
  EXPECT_TRUE(is_close(norm.running_mean(), full({2}, 6)));
  EXPECT_EQ(norm.state_dict().at("num_batches_tracked").item<int>(), 2);
}

TEST_P(Convolution, WeightsStayChannelsLast) {
  nn::Conv2d layer({.in = 3, .out = 4, .size = 2}, {.device = Device("cpu")});
  const Floats values = floats(layer.weight());
  layer.to(default_device());
  EXPECT_EQ(floats(layer.weight()), values);
  layer.to(float16);
  EXPECT_EQ(layer.weight().strides(), (Strides{12, 1, 6, 3}));
  EXPECT_EQ(layer.parameters().front().shape(), (Shape{4, 3, 2, 2}));
}

TEST_P(Convolution, FrozenNormResidualAndReluRideInTheEpilogue) {
  const NoGradScope no_grad;
  const nn::Conv2d layer({.in = 8, .out = 8, .size = 3, .padding = 1, .bias = false});
  nn::BatchNorm2d norm({.channels = 8});
  const Tensor image = randn({2, 5, 5, 8}).permute({0, 3, 1, 2});
  norm(image);
  norm.eval();
  const auto block = [&](const Tensor& x) { return relu(norm(layer(x)) + x); };
  const auto launches_of = [&](const auto& function) {
    auto compiled = compile(function);
    EXPECT_TRUE(is_close(compiled(image), function(image)));
    const Stats before = stats();
    compiled(image);
    return stats().launches - before.launches;
  };
  // The other launch makes each channel's scale and shift.
  EXPECT_EQ(launches_of(block), launches_of([&](const Tensor& x) { return layer(x); }) + 1);
}

TEST_P(Convolution, LayersWithoutParametersRunAsChildren) {
  nn::ModuleList layers;
  layers.append(nn::Pad({1, 1, 0, 0}, {.mode = PadMode::reflect}));
  layers.append(nn::Upsample({.scale_factor = {2}}));
  layers.append(nn::MaxPool2d(2, {.stride = Size2d(2, 4)}));
  layers.append(nn::Dropout2d(1));
  layers.append(nn::AdaptiveAvgPool2d({1, -1}));
  layers.eval();
  Tensor x = arange(6, float32).reshape({1, 1, 2, 3});
  for (const nn::Child<>& layer : layers.items()) x = layer(x);
  EXPECT_EQ(floats(x), (Floats{2.5, 2.5, 2.5}));
}

TEST_P(Convolution, EmptyBracesAreAWeightAndNotAShape) {
  const Tensor x = randn({2, 3, 4});
  const Tensor bias = randn({4});
  EXPECT_TRUE(is_close(layer_norm(x, {}, bias), layer_norm(x) + bias));
  EXPECT_TRUE(is_close(layer_norm(x, {3, 4}), group_norm(x, 1)));
}

TEST_P(Convolution, RefusesBadArguments) {
  const Tensor x = zeros({1, 4, 3, 3});
  const Tensor weight = zeros({2, 4, 2, 2});
  EXPECT_REFUSED(conv2d(x.reshape({4, 9}), weight), "expected x [batch, channels, height, width]");
  EXPECT_REFUSED(conv2d(x, weight.to(float16)), "one dtype");
  EXPECT_REFUSED(conv2d(x, weight, zeros({3})), "needs a bias [2]");
  EXPECT_REFUSED(conv2d(x, weight, {}, {.groups = 2}), "has 4 channels");
  EXPECT_REFUSED(conv2d(x, weight, {}, {.groups = 0}), "groups must be positive");
  EXPECT_REFUSED(conv2d(x, weight, {}, {.stride = {1, 0}}), "stride must be at least 1");
  EXPECT_REFUSED(conv2d(x, weight, {}, {.padding = 1 << 29}), "under 2^30");
  EXPECT_REFUSED(conv2d(x, weight, {}, {.dilation = 3}), "does not fit");
  EXPECT_REFUSED(max_pool2d(x, 2, {.padding = 2}), "at most half");
  EXPECT_REFUSED(max_pool2d(x, 40'000, {.padding = 20'000}), "padding must be at most 128");
  EXPECT_REFUSED(avg_pool2d(x, {1, 258}, {.padding = {0, 129}}), "padding must be at most 128");
  EXPECT_EQ(floats(max_pool2d(ones({1, 1, 1, 1}), {1, 256}, {.padding = {0, 128}})), Floats{1});
  EXPECT_EQ(floats(max_pool2d(ones({1, 1, 200, 1}), {600, 1}, {.padding = {200, 0}})), Floats{1});
  EXPECT_REFUSED(max_pool2d(x, 2, {.padding = 1, .dilation = 4}), "only padding");
  EXPECT_REFUSED(avg_pool2d(x.to(int32), 2), "must be float32");
  EXPECT_REFUSED(batch_norm(x, {}, {}), "needs both");
  EXPECT_REFUSED(batch_norm(zeros({1, 4}), {}, {}, {}, {}, {.training = true}), "more than one");
  EXPECT_REFUSED(nn::Conv2d({.in = 3, .out = 4}), "size must be at least 1");
}

}  // namespace
}  // namespace tenslet
