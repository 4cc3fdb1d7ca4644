#pragma once

#include <string_view>

namespace tenslet::server {

/// Throws an Error that says "cannot", the action, and what errno means.
[[noreturn]] void fail_to(std::string_view action);

/// Owns a file descriptor.
class Descriptor {
 public:
  /// Takes what a system call returned. If that failed, it throws as `fail_to(action)` does.
  Descriptor(int number, std::string_view action);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return number_; }
  /// Leaves it to a new owner.
  void release() { number_ = -1; }

 private:
  int number_;
};

/// Lets any thread wake one other, which may be waiting for sockets too. A signal is kept until it
/// is waited for, and several count as one.
class Wakeup {
 public:
  Wakeup();

  void signal() const;
  void wait() const;

  /// It is readable while a signal is kept.
  int descriptor() const { return event_.get(); }

 private:
  Descriptor event_;
};

}  // namespace tenslet::server
