#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "graph/plan_store.hpp"
#include "graph/preparer.hpp"
#include "graph/trace.hpp"
#include "tensor/effect_recorder.hpp"

namespace tenslet {

/// The trace of one size of a warm-up. While one lives, the thread's operations run nothing.
class WarmupTrace {
 public:
  explicit WarmupTrace(graph::Preparer& preparer);
  WarmupTrace(const WarmupTrace&) = delete;
  WarmupTrace& operator=(const WarmupTrace&) = delete;
  ~WarmupTrace();

  /// This thread's, if a compiled function that is called now is called by the warm-up itself.
  static WarmupTrace* current();

  /// Hands over the plan of a compiled function's call. Then calls `join`, which repeats the call
  /// in this trace, so that the caller gets its results and effects.
  void add_call(graph::Call& call, const std::function<void()>& join);

  /// Hands over all the operations that were not within such calls.
  void finish();

 private:
  graph::Preparer& preparer_;
  graph::Trace trace_;
  EffectRecorder recorder_;
  bool is_in_call_ = false;
  /// The trace's nodes that calls added, as [first, last).
  std::vector<std::pair<std::ptrdiff_t, std::ptrdiff_t>> joined_;
};

}  // namespace tenslet
