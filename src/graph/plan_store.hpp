// The plans of one compiled function, and the memory that they run in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/plan.hpp"

namespace tenslet::graph {

class Trace;

/// What a function gave: its tensors, and the caller's own metadata, which is kept with the plan.
struct Outcome {
  std::vector<runtime::View> views;
  std::shared_ptr<const void> metadata;
};

/// One call of a function.
class Call {
 public:
  /// Runs the function on the trace's placeholders.
  virtual Outcome trace(Trace& trace) = 0;
  /// Whether the plan that has this metadata suits the call. If so, `arguments` then ends with
  /// those that its trace added.
  virtual bool accept(const void* metadata) = 0;
  /// That plan is about to run.
  virtual void begin(const void* metadata) = 0;
  /// Takes its results before it is queued, so that nothing is left to fail afterwards.
  virtual void receive(const void* metadata, std::span<const runtime::View> results) = 0;

  std::vector<const runtime::View*> arguments;
  std::string key;

 protected:
  ~Call() = default;
};

/// No lock is held while a function is traced or a plan runs, so threads never wait on each other.
/// Two that miss at once both trace.
class PlanStore {
 public:
  explicit PlanStore(std::size_t capacity) : capacity_(capacity) {}

  /// Returns the plan's metadata.
  std::shared_ptr<const void> run(Call& call);
  std::string dump(Call& call);

 private:
  struct Entry {
    Plan plan;
    std::shared_ptr<const void> metadata;
    std::uint64_t last_use = 0;
    /// One for each arena, used by whoever has leased that arena.
    std::deque<Plan::Replay> replays;
  };

  /// A call has an arena to itself while it is queued. All the plans share it, so many shapes cost
  /// the memory of the largest. It is kept between calls, since moving it patches every launch.
  struct Arena {
    std::size_t index;
    const runtime::StreamTimeline* timeline;
    bool is_leased = false;
    std::vector<std::unique_ptr<runtime::Storage>> buffers;
    std::vector<runtime::Address> addresses;
  };

  class Lease;

  std::shared_ptr<Entry> entry_for(Call& call);
  std::shared_ptr<Entry> find(const std::string& key, Call& call);
  std::vector<std::shared_ptr<Entry>> make_room();

  std::size_t capacity_;
  std::mutex mutex_;
  std::uint64_t uses_ = 0;
  /// Plans with one key differ in their metadata, or in how their arguments overlap.
  std::unordered_multimap<std::string, std::shared_ptr<Entry>> entries_;
  std::deque<Arena> arenas_;
};

}  // namespace tenslet::graph
