// What the tests of the host side share: the back end on the driver's double, and a small kernel.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include <tenslet/error.hpp>

#include "backends/cuda/configuration.hpp"
#include "backends/cuda/kernel.hpp"
#include "cuda/fake/control.hpp"

namespace tenslet::cuda {

testing::AssertionResult mentions(std::string_view text, std::string_view part);

/// The message of the error that `action` throws, or "no error".
template <class ErrorType>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const ErrorType& error) {
    return error.what();
  }
  return "no error";
}

/// Gives a test a fresh machine and an empty folder, and fails it for any violation or leak.
class HostTest : public testing::Test {
 protected:
  HostTest();
  ~HostTest() override;

  std::filesystem::path folder;
  /// The environment's compilers, with a cache in `folder`.
  Configuration configuration;
};

/// A step whose kernel takes operand 0, operand 1 from its 16th byte, the workspace and scalar 0,
/// and then the further `members`, which the caller must add.
Step probe_step(const std::string& members = "");

/// A back end on the first card, with a queue, and a way to load plans that no planner made.
class Rig {
 public:
  static constexpr std::int64_t buffer_bytes = 4096;

  explicit Rig(const Configuration& configuration);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  /// Memory that lasts as long as the rig.
  runtime::Address buffer(std::int64_t bytes = buffer_bytes);
  std::unique_ptr<Kernel> load(std::vector<Step> steps, std::int64_t extent = buffer_bytes / 2);
  /// A launch with new buffers, and 7 for its scalar.
  runtime::Launch bind(const Kernel& kernel);
  /// Waits for the queue, and tells what has happened since the last time.
  fake_cuda::Activity finish();

  std::unique_ptr<runtime::Backend> backend;
  std::unique_ptr<runtime::Queue> queue;
  /// How many sources `load` has had to build.
  std::atomic<int> compiles = 0;

 private:
  std::unique_ptr<Compiler> compiler_;
  std::unique_ptr<Modules> modules_;
  std::vector<std::uintptr_t> allocations_;
};

}  // namespace tenslet::cuda
