// The training primitives past WebGPU's limits, and in the tiles that only a real GPU is given.
#include "webgpu/rig.hpp"

namespace tenslet::webgpu {
namespace {

/// The gradients of a function's first `leaves` inputs, end to end. The last input is the result's.
Function gradients_of(const Function& function, std::size_t leaves) {
  return [=](Tensors x) {
    for (std::size_t i = 0; i < leaves; ++i) x[i] = x[i].detach().set_requires_grad();
    function(x).backward(x.back());
    Tensors flat;
    for (std::size_t i = 0; i < leaves; ++i) flat.push_back(x[i].grad().reshape({-1}));
    return concat(flat);
  };
}

Tensor indices(const Shape& shape, int size) {
  return (rand(shape, float32, cpu) * size).to(int32);
}

class Gradients : public OnAdapter {
 protected:
  void SetUp() override {
    OnAdapter::SetUp();
    adapter.target.binding_bytes = 32 << 10;
  }
};

TEST_F(Gradients, ScatterIsCutAlongEveryAxis) {
  const Function lookup = gradients_of([](auto& x) { return embedding(x[1], x[0]); }, 1);
  expect_as_on_cpu(lookup, {whole({1000, 36}), indices({100}, 1000), whole({100, 36})});
  // The slices' sums pass bfloat16's last exact integer, so they must be rounded only once.
  expect_as_on_cpu(
      lookup, {whole({3, 36}, bfloat16), indices({2000}, 3), abs(whole({2000, 36}, bfloat16))});
  expect_as_on_cpu(gradients_of([](auto& x) { return gather(x[0], 1, x[1]); }, 1),
                   {whole({90, 100}), indices({90, 70}, 100), whole({90, 70})});
}

TEST_F(Gradients, RowsAreCut) {
  const Tensor values = normal({101, 200});
  expect_as_on_cpu(gradients_of([](auto& x) { return layer_norm(x[0], x[1], x[2]); }, 3),
                   {values, normal({200}), normal({200}), normal({101, 200})}, 1e-4F);
  const Function losses = [](auto& x) {
    return cross_entropy(x[0], x[1], {.reduction = Reduction::none});
  };
  expect_as_on_cpu(losses, {values, indices({101}, 200)}, 1e-5F);
}

TEST_F(Gradients, AttentionIsCutAlongQueriesAndKeys) {
  const Function masked = [](auto& x) {
    return attention(x[0], x[1], x[2], {.mask = x[3], .causal = Causal::top_left, .dropout = 0.2});
  };
  const Tensors inputs{normal({1, 2, 600, 8}), normal({1, 1, 68, 8}), normal({1, 1, 68, 8}),
                       normal({600, 68}) > -1, normal({1, 2, 600, 8})};
  // The two devices must take the same draw.
  manual_seed(1);
  expect_as_on_cpu(gradients_of(masked, 3), inputs, 1e-4F);
}

using GradientLimits = OnAdapter;

TEST_F(GradientLimits, NoLoopIsCutShort) {
  constexpr std::int64_t queries = 200'000;
  const Tensor one = ones({1, 1, 1, 1}, float32, device());
  const Tensor many = one.expand({1, 2, queries, 1});
  const Tensor value = one.clone().set_requires_grad();
  attention(many, one, value).backward(many);
  EXPECT_EQ(value.grad().item(), 2 * queries);
}

TEST_F(GradientLimits, HardwareTiles) {
  adapter.target.is_software = false;
  const Function causal = [](auto& x) {
    return attention(x[0], x[1], x[2], {.causal = Causal::bottom_right});
  };
  expect_as_on_cpu(gradients_of(causal, 3),
                   {normal({1, 2, 70, 36}), normal({1, 2, 90, 36}), normal({1, 2, 90, 20}),
                    normal({1, 2, 70, 20})},
                   1e-4F);
}

}  // namespace
}  // namespace tenslet::webgpu
