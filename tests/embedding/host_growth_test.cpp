// The host's work grows no faster than its job. Allocations stand for the work, since their number
// is the same in every run.
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include <tenslet/tenslet.hpp>

#include "embedding/host_supply.hpp"

namespace tenslet::testing {
namespace {

void expect_linear(const std::function<void(int size)>& job) {
  set_default_device("cpu");
  // What happens once in a process is not the job's.
  job(1);
  const int few = allocations_of([&] { job(64); });
  EXPECT_LE(allocations_of([&] { job(640); }), 11 * few);
}

TEST(HostGrowth, AModuleOfManyMembers) {
  expect_linear([](int size) {
    nn::Module module;
    for (int at = 0; at < size; ++at) {
      module.add_parameter("weights." + std::to_string(at), zeros({2}));
      module.add_child("layers." + std::to_string(at), nn::Linear({2, 2}));
    }
  });
}

TEST(HostGrowth, APlanOfManyMapsOfOneInput) {
  expect_linear([](int size) {
    compile([size](const Tensor& x) {
      std::vector<Tensor> results(size);
      for (int at = 0; at < size; ++at) results[at] = x + at;
      return results;
    })(zeros({2}));
  });
}

}  // namespace
}  // namespace tenslet::testing
