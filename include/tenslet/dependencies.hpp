// Finding out that the results which a compiled function gave earlier are out of date.
#pragma once

#include <memory>

#include <tenslet/export.hpp>

namespace tenslet {

/// What a compiled function reads beside its arguments: the tensors that it closes over, modules'
/// members and options, and `Watched` values. One thread may use it at a time.
class TENSLET_API Dependencies {
 public:
  Dependencies();
  Dependencies(const Dependencies&) = delete;
  Dependencies& operator=(const Dependencies&) = delete;
  ~Dependencies();

  /// For the function itself to call. Adds all that its trace has read so far, and does nothing
  /// outside a trace.
  void record();

  /// Whether any of them has been written, set or replaced since it was recorded, or since this was
  /// last called. A write by another library to memory that it shares cannot be seen.
  bool poll();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tenslet
