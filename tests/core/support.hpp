#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <thread>
#include <vector>

#include <tenslet/tenslet.hpp>

#include "base/shape.hpp"

namespace tenslet {

inline void PrintTo(const Dims& dims, std::ostream* out) { *out << to_string(dims); }

}  // namespace tenslet

namespace tenslet::testing {

using Floats = std::vector<float>;

inline constexpr Device cpu(DeviceKind::cpu);

inline Floats values(const Tensor& x) { return x.to_vector<float>(); }

inline Tensor floats(const Floats& elements, Device device = cpu) {
  return tensor(elements, {}, device);
}

/// 0, 1, 2 and so on, in row-major order.
inline Tensor counting(const Shape& shape, Device device = cpu) {
  return arange(element_count(shape), float32, device).reshape(shape);
}

/// Unpatterned values in [-1, 1], which differ with `phase`.
inline Tensor wave(const Shape& shape, float phase = 0, Device device = cpu) {
  return sin(counting(shape, device) * 12.9898F + phase);
}

inline void expect_near(const Tensor& actual, const Tensor& expected, float tolerance = 1e-5F) {
  ASSERT_EQ(actual.shape(), expected.shape());
  ASSERT_EQ(actual.dtype(), expected.dtype());
  const Floats got = values(actual);
  const Floats wanted = values(expected);
  for (std::size_t at = 0; at < got.size(); ++at) {
    ASSERT_NEAR(got[at], wanted[at], tolerance * (1 + std::abs(wanted[at]))) << "element " << at;
  }
}

/// The message of the `ErrorType` that `action` must throw.
template <class ErrorType = ArgumentError, class Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const ErrorType& error) {
    return error.what();
  }
  return "nothing was thrown";
}

#define EXPECT_FAILS(statement, ErrorType, text) \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, text, message_of<ErrorType>([&] { statement; }))

template <class Action>
std::int64_t launches_of(const Action& action, Device device = cpu) {
  const std::int64_t before = stats(device).launches;
  action();
  return stats(device).launches - before;
}

/// Calls `work(0)` to `work(count - 1)` at once, each on a thread of its own.
template <class Work>
void in_threads(int count, const Work& work) {
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int number = 0; number < count; ++number) threads.emplace_back(work, number);
}

}  // namespace tenslet::testing
