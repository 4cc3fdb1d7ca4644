// Seeded random programs on each device, against the reference in values and gradients.
//
//   TENSLET_PROGRAMS=N    How many. By default 1,000, or 8 where each kernel has to be compiled.
//   TENSLET_FIRST_SEED=N  The first one's seed. A failure names its seed.
//   TENSLET_SHARD=I/N     Only every Nth of them, from the Ith, which counts from 0.
//
// TENSLET_REQUIRE, TENSLET_VALUES and TENSLET_VERBOSE are as for the table of cases.
#include <cstdio>

#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/environment.hpp"
#include "programs/check.hpp"

namespace tenslet::programs {
namespace {

using cases::setting;

std::uint64_t number(const char* variable, std::uint64_t usual) {
  const std::string text = setting(variable);
  return text.empty() ? usual : std::stoull(text);
}

class RandomPrograms : public testing::TestWithParam<const char*> {};

TEST_P(RandomPrograms, AgreeWithTheReference) {
  const Device device(GetParam());
  if (const std::string trouble = cases::trouble_with(device); !trouble.empty()) {
    ASSERT_FALSE(cases::is_required(GetParam())) << trouble;
    GTEST_SKIP() << trouble;
  }
  set_default_device(device);
  const std::string shard = setting("TENSLET_SHARD");
  const std::uint64_t stride = shard.empty() ? 1 : std::stoull(shard.substr(shard.find('/') + 1));
  const std::uint64_t first = number("TENSLET_FIRST_SEED", 0);
  const std::uint64_t count =
      number("TENSLET_PROGRAMS", device.kind() == DeviceKind::cpu ? 1000 : 8);

  int failures = 0;
  for (std::uint64_t at = number("TENSLET_SHARD", 0); at < count && failures < 20; at += stride) {
    const Program program = generate(first + at);
    if (setting("TENSLET_VERBOSE") == "1") std::fputs(to_string(program).c_str(), stderr);
    const std::string fault = check(program);
    if (fault.empty()) continue;
    ADD_FAILURE() << fault << "\nTENSLET_FIRST_SEED=" << program.seed << " TENSLET_PROGRAMS=1";
    ++failures;
    ASSERT_EQ(cases::trouble_with(device), "");
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomPrograms, testing::Values("cpu", "cuda", "webgpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace tenslet::programs
