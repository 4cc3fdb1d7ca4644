// Masters that are kept as remainders.
#include <bit>
#include <cmath>

#include <tenslet/compact_masters.hpp>

#include "optim/support.hpp"

namespace tenslet {
namespace {

class CompactMasters : public OnEachDevice {};
INSTANTIATE_TEST_SUITE_P(, CompactMasters, ::testing::Values("cpu", "cuda"),
                         [](const auto& test) { return test.param; });

/// The first two can be compact, though one lies transposed.
Tensors mixed_model() {
  Tensors parameters{noise({64, 64}, 1, bfloat16), noise({32, 64}, 2, bfloat16).T(),
                     noise({33}, 3, bfloat16), noise({32}, 4, float32)};
  for (const Tensor& parameter : parameters) parameter.set_requires_grad();
  return parameters;
}

optim::AdamW compact_optimizer(const Tensors& parameters) {
  optim::AdamW optimizer(parameters);
  optim::compact_masters(optimizer);
  return optimizer;
}

void take_steps(const optim::Optimizer& optimizer, unsigned first, unsigned last) {
  for (unsigned step = first; step < last; ++step) {
    draw_gradients(optimizer.parameters(), step);
    optimizer.step({.max_grad_norm = 1});
  }
}

TEST_P(CompactMasters, FollowWholeOnesInHalfTheMemory) {
  const optim::AdamW whole(mixed_model());
  const optim::AdamW compact = compact_optimizer(mixed_model());
  const auto bytes_taken_by = [](const optim::Optimizer& optimizer) {
    const std::int64_t before = stats().bytes_in_use;
    take_steps(optimizer, 0, 10);
    return stats().bytes_in_use - before;
  };
  const std::int64_t more = bytes_taken_by(whole);
  EXPECT_EQ(more - bytes_taken_by(compact), 2 * (64 + 32) * 64);

  const auto got = values_of(compact.state_dict());
  for (const auto& [key, wanted] : values_of(whole.state_dict())) {
    ASSERT_EQ(got.at(key).size(), wanted.size()) << key;
    for (std::size_t at = 0; at < wanted.size(); ++at) {
      ASSERT_NEAR(got.at(key)[at], wanted[at], 1e-6 * std::abs(wanted[at]) + 1e-8) << key;
    }
  }
}

TEST_P(CompactMasters, ResumeWithTheSameBits) {
  const optim::AdamW first = compact_optimizer(mixed_model());
  take_steps(first, 0, 3);
  const optim::AdamW second = compact_optimizer(mixed_model());
  for (std::size_t at = 0; at < first.parameters().size(); ++at) {
    second.parameters()[at].detach().copy_(first.parameters()[at].detach());
  }
  second.load_state_dict(first.state_dict());
  take_steps(first, 3, 6);
  take_steps(second, 3, 6);
  EXPECT_EQ(values_of(second.state_dict()), values_of(first.state_dict()));
}

TEST_P(CompactMasters, KeepEveryRemainderButATieThatRoundsDown) {
  Floats masters;
  for (const std::uint32_t upper : {0x3F800000U, 0xBF810000U}) {
    for (std::uint32_t lower = 0; lower <= 0xFFFF; ++lower) {
      masters.push_back(std::bit_cast<float>(upper | lower));
    }
  }
  const Tensor parameter = with_gradient(masters, masters, bfloat16);
  const optim::AdamW optimizer = compact_optimizer({parameter});
  optimizer.set_lr(0);
  optimizer.step();
  NamedTensors state = optimizer.state_dict();
  state["state.0.master"] = tensor(masters);
  optimizer.load_state_dict(state);
  optimizer.step();
  masters[0x8000] = masters[0x7FFF];
  EXPECT_EQ(floats(optimizer.state_dict().at("state.0.master")), masters);
}

TEST_P(CompactMasters, LoadTheExtremesOfFloat32) {
  Floats masters;
  for (const std::uint32_t sign : {0U, 0x80000000U}) {
    // Zero, subnormals, values that round to the least normal and to infinity, infinity and NaN.
    for (const std::uint32_t bits :
         {0U, 1U, 0x18000U, 0x7FFFFFU, 0x7F7F7FFFU, 0x7F7FFFFFU, 0x7F800000U, 0x7FC00000U}) {
      masters.push_back(std::bit_cast<float>(sign | bits));
    }
  }
  const optim::AdamW optimizer = compact_optimizer({with_gradient(masters, masters, bfloat16)});
  NamedTensors state = optimizer.state_dict();
  state["state.0.master"] = tensor(masters);
  state["state.0.exp_avg"] = state["state.0.exp_avg_sq"] = zeros({std::ssize(masters)});
  optimizer.load_state_dict(state);
  const Floats got = floats(optimizer.state_dict().at("state.0.master"));
  for (std::size_t at = 0; at < masters.size(); ++at) {
    if (std::isnan(masters[at]) && std::isnan(got[at])) continue;
    EXPECT_EQ(std::bit_cast<std::uint32_t>(got[at]), std::bit_cast<std::uint32_t>(masters[at]));
  }
}

TEST_P(CompactMasters, LeaveAnOverwrittenParameterItsValue) {
  const optim::AdamW optimizer = compact_optimizer(mixed_model());
  take_steps(optimizer, 0, 2);
  optimizer.set_lr(0);
  const Tensor weights = optimizer.parameters().front().detach();
  for (const float value : {3.0F, 0.0F}) {
    fill_(weights, value);
    take_steps(optimizer, 2, 3);
    EXPECT_EQ(floats(weights), Floats(weights.numel(), value));
  }
  EXPECT_REFUSED(optim::compact_masters(optimizer), "before its first step");
}

}  // namespace
}  // namespace tenslet
