#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "backends/cuda/driver/context.hpp"
#include "backends/cuda/jit/compiler.hpp"
#include "backends/cuda/plan/plan.hpp"

namespace tenslet::cuda {

/// The code loaded on one card, by source. None is unloaded before the end: a launch may outlive
/// its kernel, and since sources leave out the sizes that vary, there are few.
class Modules {
 public:
  /// Gives a step's code. Any number of threads may call it at once.
  using Supplier = std::function<Binary(const Step&)>;

  /// `count_compile` is called for each source that has to be built, by the thread that built it.
  Modules(std::shared_ptr<const Context> context, Supplier supplier, const Target& target,
          std::function<void()> count_compile)
      : context_(std::move(context)),
        supplier_(std::move(supplier)),
        target_(target),
        count_compile_(std::move(count_compile)) {}

  /// Threads that ask for one source wait for one build. Different sources build side by side.
  CUfunction load(const Step& step);

 private:
  struct Slot {
    explicit Slot(std::shared_ptr<const Context> context) : module(std::move(context)) {}

    std::mutex mutex;
    OwnedModule module;
    /// Null until a load has succeeded.
    CUfunction function = nullptr;
  };

  Slot& slot_of(const std::string& source);

  std::shared_ptr<const Context> context_;
  Supplier supplier_;
  Target target_;
  std::function<void()> count_compile_;
  std::mutex mutex_;
  std::unordered_map<std::string, Slot> slots_;
};

}  // namespace tenslet::cuda
