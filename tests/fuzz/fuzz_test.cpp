#include "fuzz/target.hpp"

namespace tenslet::fuzz {
namespace {

class Fuzz : public ::testing::TestWithParam<Target> {};

TEST_P(Fuzz, SeedsAreAcceptedAndTheirMutantsDoNoHarm) {
  Runner runner(GetParam());
  std::minstd_rand random(1);
  for (const std::string& seed : runner.seeds()) {
    EXPECT_EQ(runner.run(seed), "");
    for (int mutant = 0; mutant < 100; ++mutant) {
      const std::string input = GetParam().mutate(seed, random);
      EXPECT_NO_THROW(runner.run(input)) << input;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Fuzz, ::testing::ValuesIn(all_targets()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace tenslet::fuzz
