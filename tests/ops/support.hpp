// What the tests of operations and modules share.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include <tenslet/tenslet.hpp>

namespace tenslet {

inline void PrintTo(const Dims& dims, std::ostream* out) { *out << to_string(dims); }
inline void PrintTo(DType dtype, std::ostream* out) { *out << to_string(dtype); }

using Floats = std::vector<float>;
using Ints = std::vector<int>;

inline Floats floats(const Tensor& x) { return x.to_vector<float>(); }
inline Ints ints(const Tensor& x) { return x.to_vector<int>(); }

/// For a `SetUp`: makes that kind of device the default, or reports why it cannot.
inline void use_device_or_skip(const char* kind) {
  try {
    set_default_device(kind);
  } catch (const DeviceError& error) {
    const char* required = std::getenv("TENSLET_REQUIRE");
    ASSERT_FALSE(required && std::string(required).find(kind) != std::string::npos) << error.what();
    GTEST_SKIP() << error.what();
  }
  manual_seed(0);
}

/// Runs with each kind of device as the default.
class OnEachDevice : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { use_device_or_skip(GetParam()); }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a class.
#define TEST_ON_EACH_DEVICE(Suite)                                              \
  class Suite : public OnEachDevice {};                                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values("cpu", "cuda", "webgpu"), \
                           [](const auto& test) { return test.param; })

// NOLINTEND(bugprone-macro-parentheses)

/// Each element is within `tolerance` of what is expected, relatively where that is above 1.
inline ::testing::AssertionResult is_close(const Tensor& got, const Tensor& expected,
                                           float tolerance = 1e-5F) {
  if (got.shape() != expected.shape() || got.dtype() != expected.dtype()) {
    return ::testing::AssertionFailure()
           << to_string(got) << " is not like " << to_string(expected);
  }
  const Floats a = floats(got);
  const Floats b = floats(expected);
  for (std::size_t at = 0; at < a.size(); ++at) {
    if (std::abs(a[at] - b[at]) <= tolerance * std::max(std::abs(b[at]), 1.0F)) continue;
    return ::testing::AssertionFailure()
           << "element " << at << " is " << a[at] << ", not " << b[at];
  }
  return ::testing::AssertionSuccess();
}

#define EXPECT_ERROR(ErrorType, statement, text)                     \
  try {                                                              \
    statement;                                                       \
    ADD_FAILURE() << #statement " did not throw";                    \
  } catch (const ErrorType& error) {                                 \
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, text, error.what()); \
  }

#define EXPECT_REFUSED(statement, text) EXPECT_ERROR(ArgumentError, statement, text)

}  // namespace tenslet
