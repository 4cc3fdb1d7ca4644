// The bounds are tight enough to matter: a small fault, planted in any one step, is caught.
#include <cmath>

#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "programs/check.hpp"

namespace tenslet::programs {
namespace {

/// Makes a wrong result of a right one.
using Fault = std::function<Tensor(const Tensor&)>;

Program with_fault(Program program, std::size_t step, const Fault& fault) {
  auto& run = program.steps[step].operation.run;
  run = [right = run, fault](const Tensors& x) {
    const Tensor y = right(x).front();
    return Tensors{is_float(y.dtype()) ? fault(y) : y};
  };
  return program;
}

/// The most that any float result moves, as a fraction of its greatest element.
float effect(const Tensors& wrong, const Tensors& right) {
  float most = 0;
  for (std::size_t at = 0; at < right.size(); ++at) {
    if (!is_float(right[at].dtype()) || right[at].numel() == 0) continue;
    const Tensor expected = right[at].to(float32);
    const Tensor peak = maximum(max(abs(expected)), 0.01);
    most = std::max(most, (max(abs(wrong[at] - expected)) / peak).item());
  }
  return most;
}

bool has_halves(const Program& program) {
  const std::string text = to_string(program);
  return text.find("float16") != std::string::npos;
}

/// Plants a fault in one step of each of many programs. Many steps have no effect on a result, as
/// before a comparison or a norm. Gives the share that is caught of those that have `least_effect`.
double share_caught(const Fault& fault, float least_effect, bool with_halves) {
  set_default_device(Device("cpu"));
  constexpr int count = 40;
  int caught = 0;
  for (std::uint64_t seed = 0, planted = 0; planted < count; ++seed) {
    const Program program = generate(seed);
    std::size_t step = seed % program.steps.size();
    while (step > 0 && program.steps[step].kind != Kind::compute) --step;
    if (step == 0 || program.may_refuse || has_halves(program) != with_halves) continue;
    const Program faulty = with_fault(program, step, fault);
    if (effect(run_eagerly(faulty), run_eagerly(program)) < least_effect) continue;
    ++planted;
    caught += check(faulty).find(" wrong (") == std::string::npos ? 0 : 1;
  }
  const double share = static_cast<double>(caught) / count;
  testing::Test::RecordProperty(with_halves ? "halves" : "float32", std::to_string(share));
  return share;
}

Fault scaling_values(double excess) {
  return [=](const Tensor& y) { return y * (1 + excess); };
}

/// The value stays exactly right.
Fault scaling_gradients(double excess) {
  return [=](const Tensor& y) { return y + (y - y.detach()) * excess; };
}

TEST(PlantedFaults, InValuesAreCaught) {
  EXPECT_GE(share_caught(scaling_values(0x1p-11), 0x1p-12F, false), 0.95);
  EXPECT_GE(share_caught(scaling_values(0x1p-3), 0x1p-4F, true), 0.95);
}

TEST(PlantedFaults, InGradientsAreCaught) {
  EXPECT_GE(share_caught(scaling_gradients(0x1p-9), 0x1p-10F, false), 0.95);
  EXPECT_GE(share_caught(scaling_gradients(0x1p-2), 0x1p-3F, true), 0.95);
}

TEST(PlantedFaults, ThatOnlyAReplayShowsAreCaught) {
  set_default_device(Device("cpu"));
  Program program;
  const cases::Input input{{3, 5}};
  const cases::Program twice{"twice", [](auto& x) { return x[0] * 2; }};
  program.steps = {{.kind = Kind::argument, .operation = twice, .input = input},
                   {.kind = Kind::compute, .operation = twice, .operands = {0}}};
  program.results = {1};
  EXPECT_EQ(check(program), "");

  const auto first_ever = [stale = Tensor()](const Tensor& y) mutable {
    if (!stale.defined()) stale = y;
    return stale.clone();
  };
  const std::string report = check(with_fault(program, 1, first_ever));
  EXPECT_NE(report.find("v1 = twice (v0)"), std::string::npos) << report;
  EXPECT_NE(report.find("replayed on other inputs: v1: 15 of 15 wrong"), std::string::npos)
      << report;
}

}  // namespace
}  // namespace tenslet::programs
