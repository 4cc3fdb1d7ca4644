// A card's context, and ownership of what is made in it.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "backends/cuda/driver/driver.hpp"
#include "runtime/process.hpp"

namespace tenslet::cuda {

/// A hold on a card's primary context: the one that the CUDA runtime and PyTorch use too, so that
/// memory can be shared with them.
class Context {
 public:
  Context(std::shared_ptr<const Driver> driver, CUdevice device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Driver& driver() const { return *driver_; }
  CUcontext handle() const { return handle_; }

  /// Whether this is the child of a fork, whose driver may be locked by a thread that it lacks.
  bool is_inherited() const { return fork_depth_ != runtime::fork_depth(); }

  /// For a launch that the driver has refused: earlier ones may have left a step half done. Throws
  /// DeviceError, as every `Current` will from now on.
  [[noreturn]] void lose(const char* reason) const;
  /// The same without throwing, for any `cause`, which is a literal. Only the first loss is kept.
  void note_loss(const char* cause, const char* reason) const noexcept;
  void check_not_lost() const {
    if (is_lost_.load()) [[unlikely]] {
      report_loss();
    }
  }

  /// Calls `cleanup(driver)` in the context. There is nobody to tell of a failure, and one that
  /// matters is sticky: the next call that can throw meets it too.
  template <class Cleanup>
  void clean_up(Cleanup cleanup) const noexcept {
    const runtime::DriverCall call;
    if (is_inherited() || driver_->push_context.attempt(handle_) != CUDA_SUCCESS) return;
    cleanup(*driver_);
    CUcontext popped = nullptr;
    driver_->pop_context.attempt(&popped);
  }

 private:
  [[noreturn]] void report_loss() const;

  std::shared_ptr<const Driver> driver_;
  CUdevice device_;
  CUcontext handle_ = nullptr;
  int fork_depth_ = runtime::fork_depth();

  mutable std::mutex loss_mutex_;
  /// Written once, before `is_lost_`. It takes no memory, which the host may be out of.
  mutable std::array<char, 512> loss_{};
  mutable const char* cause_ = "";
  mutable std::atomic<bool> is_lost_ = false;
};

/// The driver, with a context current on this thread. The caller's own comes back afterwards.
class Current {
 public:
  /// Throws DeviceError in the child of a fork, and on a lost device.
  explicit Current(const Context& context);
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    CUcontext popped = nullptr;
    if (has_pushed_) driver_.pop_context.attempt(&popped);
  }

  const Driver* operator->() const { return &driver_; }

 private:
  runtime::DriverCall call_;
  const Driver& driver_;
  bool has_pushed_;
};

/// Owns one of the driver's handles, and keeps its context alive.
template <class Handle, auto destroy>
class Owned {
 public:
  explicit Owned(std::shared_ptr<const Context> context) : context_(std::move(context)) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { reset(); }

  Handle get() const { return handle_; }
  const Context& context() const { return *context_; }

  /// Drops any handle, and gives the place for the driver to put a new one.
  Handle* receive() {
    reset();
    return &handle_;
  }

 private:
  void reset() noexcept {
    if (handle_ == nullptr) return;
    context_->clean_up([&](const Driver& driver) { (driver.*destroy).attempt(handle_); });
    handle_ = nullptr;
  }

  std::shared_ptr<const Context> context_;
  Handle handle_ = nullptr;
};

using OwnedStream = Owned<CUstream, &Driver::destroy_stream>;
using OwnedEvent = Owned<CUevent, &Driver::destroy_event>;
using OwnedModule = Owned<CUmodule, &Driver::unload_module>;
using OwnedGraph = Owned<CUgraph, &Driver::destroy_graph>;
using OwnedExecutable = Owned<CUgraphExec, &Driver::destroy_executable>;
using PinnedMemory = Owned<void*, &Driver::free_pinned>;

}  // namespace tenslet::cuda
