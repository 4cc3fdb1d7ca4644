// Devices made from the best adapter here, which may be held to other limits than its own.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/tenslet.hpp>

#include "backends/webgpu/backend.hpp"
#include "runtime/context.hpp"

namespace tenslet::webgpu {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Tensors&)>;

inline constexpr Device cpu(DeviceKind::cpu);

/// Small whole numbers, whose sums and products are exact in any order.
inline Tensor whole(const Shape& shape, DType dtype = float32) {
  return round(rand(shape, float32, cpu) * 6 - 3).to(dtype);
}

inline Tensor normal(const Shape& shape, DType dtype = float32) { return randn(shape, dtype, cpu); }

class OnAdapter : public testing::Test {
 protected:
  void SetUp() override {
    try {
      adapter = find_adapters(Configuration::from_environment()).front();
    } catch (const DeviceError& error) {
      const char* required = std::getenv("TENSLET_REQUIRE");
      ASSERT_FALSE(required && std::string(required).find("webgpu") != std::string::npos)
          << error.what();
      GTEST_SKIP() << error.what();
    }
    manual_seed(0);
  }

  /// The device for `adapter`, as that is at the first call.
  Device device() {
    if (!device_) device_ = runtime::Context::attach(DeviceKind::webgpu, make_backend(adapter, {}));
    return *device_;
  }

  Tensors moved(const Tensors& inputs) {
    Tensors copies;
    for (const Tensor& input : inputs) copies.push_back(input.to(device()));
    return copies;
  }

  /// Compiles `function`, checks it against the CPU, and returns its dump.
  std::string expect_as_on_cpu(const Function& function, const Tensors& inputs,
                               float tolerance = 0) {
    const Tensors copies = moved(inputs);
    const auto compiled = compile(function);
    std::string dump = compiled.dump(copies);
    const Tensor got = compiled(copies).to(cpu);
    const Tensor wanted = function(inputs);
    EXPECT_TRUE(got.shape() == wanted.shape() && got.dtype() == wanted.dtype()) << dump;
    EXPECT_LE(max(abs(got.to(float32) - wanted.to(float32))).item(), tolerance) << dump;
    return dump;
  }

  Adapter adapter;

 private:
  std::optional<Device> device_;
};

template <class ErrorType>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const ErrorType& error) {
    return error.what();
  }
  return "nothing was thrown";
}

#define EXPECT_HOLDS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

}  // namespace tenslet::webgpu
