// Values past each of WebGPU's limits, and from the shaders that only a real GPU is given.
#include <tenslet/profile.hpp>

#include "webgpu/rig.hpp"

namespace tenslet::webgpu {
namespace {

Tensor product(const Tensors& x) { return matmul(x[0], x[1]); }
Tensor layer(const Tensors& x) { return relu(linear(x[0], x[1], x[2])); }
Tensor attended(const Tensors& x) { return attention(x[0], x[1], x[2]); }

Tensor causal(const Tensors& x) {
  return attention(x[0], x[1], x[2], {.causal = Causal::bottom_right});
}

/// wgpu holds the device to this limit too, so a piece that is too large is an error.
class SmallBindings : public OnAdapter {
 protected:
  void expect_cut(const Function& function, const Tensors& inputs, float tolerance = 0) {
    adapter.target.binding_bytes = 32 << 10;
    const std::int64_t before = stats(device()).launches;
    expect_as_on_cpu(function, inputs, tolerance);
    EXPECT_GT(stats(device()).launches - before, 1);
  }
};

TEST_F(SmallBindings, Elements) {
  expect_cut([](auto& x) { return x[0] + x[1].T(); }, {whole({301, 203}), whole({203, 301})});
  expect_cut([](auto& x) { return x[0].slice(0, 1).to(int64); }, {whole({100'001}, bfloat16)});
  expect_cut([](auto& x) { return x[0].slice(0, 3) > 0; }, {whole({200'002}, float16)});
  expect_cut([](auto& x) { return arange(70'001, int32, x[0].device()) + x[0]; },
             {whole({1}, int32)});
  manual_seed(3);
  const Tensor drawn = rand({301, 203}, float32, device());
  EXPECT_EQ(drawn.to_vector<float>(), rand({301, 203}, float32, cpu).to_vector<float>());
}

TEST_F(SmallBindings, Gathers) {
  const Function lookup = [](auto& x) { return embedding(x[0], x[1]); };
  const Tensor ids = (rand({500}, float32, cpu) * 1000).to(int64);
  const Tensor table = whole({1000, 37}, bfloat16);
  expect_cut(lookup, {ids, table});
  expect_cut([](auto& x) { return embedding(x[0], x[1].T()); }, {ids, whole({37, 1000})});
  expect_cut([](auto& x) { return gather(x[1], 0, x[0]); }, {ids.to(int32) * 40, whole({40'000})});
  EXPECT_HOLDS(message_of<ArgumentError>([&] {
                 lookup(moved({tensor<int>({999, 1000}, {}, cpu), table})).to(cpu);
               }),
               "index 1000 is out of range for an axis of size 1000");
}

TEST_F(SmallBindings, IndexedWrites) {
  const Function write = [](auto& x) { return index_copy(x[0], 0, x[1], x[2]); };
  const Tensor ids = (rand({700}, float32, cpu) * 1000).to(int64);
  expect_cut(write, {whole({1000, 37}, bfloat16), ids, whole({700, 37}, bfloat16)});
  expect_cut(write, {whole({37, 1000}).T(), ids, whole({700, 37})});
  expect_cut(write,
             {whole({40'000}), (rand({9000}, float32, cpu) * 40'000).to(int32), whole({9000})});
}

TEST_F(SmallBindings, SortsAndScans) {
  expect_cut([](auto& x) { return argsort(x[0]); }, {whole({9, 2100}, bfloat16)});
  expect_cut([](auto& x) { return topk(x[0], 5, 0).indices; }, {whole({600, 40})});
  expect_cut([](auto& x) { return cumsum(x[0], 0); }, {whole({300, 70}, int32)});
}

TEST_F(SmallBindings, Samples) {
  const Function draw = [](auto& x) {
    const Tensor rows = arange(40, int32, x[0].device());
    const Tensor one = ones({40}, float32, x[0].device());
    return sample(x[0], {one, rows, one * 0.9, one * 0, rows.unsqueeze(1).expand({40, 2}), rows});
  };
  expect_cut(draw, {normal({40, 600})});
  expect_cut(draw, {normal({600, 40}).T()});
}

TEST_F(SmallBindings, Reductions) {
  const Tensor values = whole({203, 301});
  expect_cut([](auto& x) { return sum(x[0]); }, {values});
  expect_cut([](auto& x) { return mean(x[0], 0); }, {values}, 1e-6F);
  expect_cut([](auto& x) { return min(x[0], 1); }, {normal({203, 301})});
  expect_cut([](auto& x) { return argmax(x[0], 0); }, {values});
  expect_cut([](auto& x) { return argmax(x[0].T()); }, {normal({203, 301})});
}

TEST_F(SmallBindings, Rows) {
  const Tensor values = normal({203, 301});
  expect_cut([](auto& x) { return layer_norm(x[0] + x[1]); }, {values, normal({301})}, 1e-5F);
  expect_cut([](auto& x) { return softmax(x[0]); }, {values}, 1e-6F);
  // Each row of this spans the whole tensor.
  expect_cut([](auto& x) { return softmax(x[0], 0); }, {values}, 1e-6F);
  EXPECT_HOLDS(message_of<UnsupportedError>([&] { softmax(ones({10'000}, float32, device())); }),
               "40000 bytes");
}

TEST_F(SmallBindings, Products) {
  expect_cut(layer, {whole({70, 40}), whole({601, 40}), whole({601})});
  expect_cut(layer, {whole({2, 40}), whole({601, 40}), whole({601})});
  expect_cut(product, {whole({9, 50, 40}), whole({9, 40, 30})});
  // These outgrow a binding along the depth.
  expect_cut([](auto& x) { return matmul(x[0], x[1]) + x[2]; },
             {whole({33, 601}), whole({601, 40}), whole({40})});
  expect_cut(product, {whole({1, 20'001}), whole({20'001, 3})});
}

TEST_F(SmallBindings, Attention) {
  expect_cut(causal, {normal({2, 4, 600, 16}), normal({2, 2, 40, 16}), normal({2, 2, 40, 16})},
             1e-5F);
  const Function packed = [](auto& x) {
    const auto part = [&](int i) { return x[0].select(2, i).transpose(1, 2); };
    return attention(part(0), part(1), part(2));
  };
  expect_cut(packed, {normal({1, 70, 3, 4, 16})}, 1e-5F);
}

/// Each operation here takes several dispatches, which run one range of its workgroups each.
class BoundedWork : public OnAdapter {
 protected:
  void expect_cut(const Function& function, const Tensors& inputs, float tolerance = 0) {
    // The plans are then the same on every adapter: those of a small GPU, which has a watchdog.
    adapter.target.is_software = false;
    adapter.target.compute_units = 4;
    adapter.target.work_per_unit = budget / adapter.target.compute_units;
    const std::int64_t before = stats(device()).launches;
    expect_as_on_cpu(function, inputs, tolerance);
    EXPECT_GT(stats(device()).launches - before, 3);
  }

  double budget = 1.5e6;
};

TEST_F(BoundedWork, ElementsAndRows) {
  expect_cut([](auto& x) { return x[0] + x[1]; }, {whole({501, 203}), whole({203})});
  expect_cut([](auto& x) { return sum(x[0], 1); }, {whole({2001, 203})});
  expect_cut([](auto& x) { return softmax(x[0]); }, {normal({1001, 203})}, 1e-6F);
}

TEST_F(BoundedWork, Products) {
  // One workgroup of the largest tile has to fit.
  budget = 3e6;
  expect_cut(layer, {whole({200, 40}), whole({601, 40}), whole({601})});
  // One tile, whose k is split so that no workgroup runs for long.
  expect_cut(product, {whole({16, 5001}), whole({5001, 16})});
  expect_cut([](auto& x) { return conv2d(x[0], x[1]); },
             {whole({1, 8, 70, 70}), whole({16, 8, 3, 3})});
}

TEST_F(BoundedWork, Attention) {
  expect_cut(causal, {normal({1, 2, 150, 16}), normal({1, 2, 400, 16}), normal({1, 2, 400, 16})},
             1e-5F);
}

using Limits = OnAdapter;

TEST_F(Limits, Gpt2sEmbeddingWorksIn128MiB) {
  adapter.target.binding_bytes = Target().binding_bytes;
  const Tensor column = whole({50'257, 1});
  const Tensor row = whole({768});
  const Tensor ids = tensor<int>({0, 25'000, 43'690, 43'691, 50'256}, {}, cpu);
  const Tensor table = column.to(device()) + row.to(device());
  const Tensor found = embedding(ids.to(device()), table);
  EXPECT_EQ(found.to_vector<float>(), (embedding(ids, column) + row).to_vector<float>());
  const Tensor logits = linear(ones({1, 768}, float32, device()), table);
  EXPECT_EQ(logits.to_vector<float>(), (column * 768 + sum(row)).to_vector<float>());
}

TEST_F(Limits, ATensorPastTheLargestBufferIsRefused) {
  adapter.target.buffer_bytes = Target().buffer_bytes;
  EXPECT_HOLDS(message_of<OutOfMemoryError>([&] { empty({300 << 20}, uint8, device()); }),
               "300.0 MiB, since one tensor there holds at most 256.0 MiB");
}

/// The state after steps on halves, with clipping and a loss scale: the most operands that an
/// update can have.
template <class Optimizer>
NamedTensors trained(Device device, const typename Optimizer::Options& options, bool is_compiled) {
  manual_seed(0);
  // With this many, the rows of the coefficients start in different windows.
  Tensors weights(70);
  for (Tensor& weight : weights) weight = normal({9}, bfloat16).to(device).set_requires_grad();
  const Optimizer optimizer(weights, options);
  const optim::LossScaler scaler({.init_scale = 4}, device);
  const auto step = [&] { scaler.step(optimizer, {.max_grad_norm = 1}); };
  const auto draw_gradients = [&](std::size_t stride) {
    for (std::size_t at = 0; at < weights.size(); at += stride) {
      weights[at].set_grad(normal({9}, bfloat16).to(device));
    }
  };
  // Neighbours then differ in their counts, and so in their coefficients.
  draw_gradients(2);
  step();
  draw_gradients(1);
  is_compiled ? compile(step)() : step();
  return optimizer.state_dict();
}

template <class Optimizer>
void expect_trained_as_on_cpu(Device device, const typename Optimizer::Options& options) {
  const NamedTensors wanted = trained<Optimizer>(cpu, options, false);
  for (const bool is_compiled : {false, true}) {
    for (const auto& [name, got] : trained<Optimizer>(device, options, is_compiled)) {
      const Tensor right = wanted.at(name).to(float32);
      const float error = max(abs(got.to(cpu).to(float32) - right)).item();
      EXPECT_LE(error, 1e-5F * max(abs(right)).item()) << name << ", compiled: " << is_compiled;
    }
  }
}

TEST_F(Limits, TheWidestOptimizersStepWithinEightBuffers) {
  adapter.target.storage_buffers = Target().storage_buffers;
  expect_trained_as_on_cpu<optim::AdamW>(device(), {.lr = 0.1, .amsgrad = true});
  expect_trained_as_on_cpu<optim::RMSprop>(device(), {.momentum = 0.9, .centered = true});
  expect_trained_as_on_cpu<optim::Lamb>(device(), {.lr = 0.1});
}

TEST_F(Limits, AStepWithTooManyBuffersChangesNothing) {
  // Enough for the launch that counts the step, but not for the update.
  adapter.target.storage_buffers = 5;
  const Tensor weight = ones({4}, bfloat16, device()).set_requires_grad();
  weight.set_grad(ones({4}, bfloat16, device()));
  const optim::AdamW optimizer({weight}, {.lr = 0.5});
  const auto step = [&] { optimizer.step(); };
  EXPECT_HOLDS(message_of<UnsupportedError>(step), "binds at most 5");
  EXPECT_HOLDS(message_of<UnsupportedError>(compile(step)), "binds at most 5");
  EXPECT_HOLDS(message_of<UnsupportedError>([&] { profile(step); }), "binds at most 5");
  EXPECT_EQ(optimizer.steps().item<int>(), 0);
  EXPECT_EQ(sum(weight).item(), 4);
}

TEST_F(Limits, GridsAreFolded) {
  const Tensor rows = ones({1, 1}, bool_, device()).expand({1 << 24, 1});
  // One thread for each element, and one workgroup too many for a line.
  const Tensor copy = gather(rows.select(1, 0), 0, zeros({1 << 24}, int32, device()));
  EXPECT_EQ(sum(copy).item<int>(), 1 << 24);
}

TEST_F(Limits, NoLoopIsCutShort) {
  // With one compute unit, nothing is split for the sake of speed.
  adapter.target.compute_units = 1;
  const Tensor one = ones({1}, float32, device());
  constexpr std::int64_t depth = 560'000;
  EXPECT_EQ(min(matmul(one.expand({9, depth}), one.expand({depth, 5}))).item(), depth);

  // The mean of the positions moves if any key is left out.
  constexpr std::int64_t keys = 400'000;
  const Tensor values = (arange(keys, int32, device()) >= keys / 2).to(float32);
  const Tensor means = attention(one.expand({1, 2, 1, 1}), one.expand({1, 2, keys, 1}),
                                 values.reshape({keys, 1}).expand({1, 2, keys, 1}));
  EXPECT_EQ(means.to_vector<float>(), (std::vector{0.5F, 0.5F}));
}

/// Plans as a real GPU is planned for, on any adapter.
class HardwareShaders : public OnAdapter {
 protected:
  void pose_as(int compute_units, int workgroup_bytes) {
    adapter.target.is_software = false;
    adapter.target.compute_units = compute_units;
    adapter.target.workgroup_bytes = std::min(adapter.target.workgroup_bytes, workgroup_bytes);
  }

  std::string expect_layer(std::int64_t m, std::int64_t n, std::int64_t k) {
    return expect_as_on_cpu(layer, {whole({m, k}), whole({n, k}), whole({n})});
  }
};

TEST_F(HardwareShaders, LargeTiles) {
  pose_as(1, 48 << 10);
  EXPECT_HOLDS(expect_layer(250, 252, 52), "gemm_128x");
  EXPECT_HOLDS(expect_layer(250, 60, 52), "gemm_128x64");
}

TEST_F(HardwareShaders, SmallTiles) {
  pose_as(1, Target().workgroup_bytes);
  EXPECT_HOLDS(expect_as_on_cpu(product, {whole({60, 37}), whole({37, 123})}), "gemm_64x64");
  EXPECT_HOLDS(expect_layer(30, 90, 52), "gemm_32x32");
  EXPECT_HOLDS(expect_layer(12, 128, 52), "gemm_16x64");
}

TEST_F(HardwareShaders, Attention) {
  pose_as(128, 48 << 10);
  expect_as_on_cpu(causal, {normal({1, 2, 70, 40}), normal({1, 2, 90, 40}), normal({1, 2, 90, 40})},
                   1e-5F);
  // Decoding, in which the keys are split.
  const std::string dump = expect_as_on_cpu(
      attended, {normal({1, 2, 1, 32}), normal({1, 2, 900, 32}), normal({1, 2, 900, 32})}, 1e-5F);
  EXPECT_HOLDS(dump, "2 launches");
}

}  // namespace
}  // namespace tenslet::webgpu
