// The plans of one compiled function, and the memory that they run in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/plan.hpp"

namespace tenslet::graph {

/// What a function gave: its tensors, and the caller's own note of their structure.
struct Outcome {
  std::vector<runtime::View> views;
  std::shared_ptr<const void> structure;
};

/// No lock is held while a function is traced or a plan runs, so threads never wait on each other.
/// Two that miss at once both trace.
class PlanStore {
 public:
  using Body = std::function<Outcome(std::span<const runtime::View>)>;

  explicit PlanStore(std::size_t capacity) : capacity_(capacity) {}

  Outcome call(Arguments arguments, std::string_view key, const Body& body);
  std::string dump(Arguments arguments, std::string_view key, const Body& body);

 private:
  struct Entry {
    Plan plan;
    std::shared_ptr<const void> structure;
    std::uint64_t last_use = 0;
    /// One for each arena, used by whoever has leased that arena.
    std::deque<Plan::Replay> replays;
  };

  /// A call has an arena to itself while it is queued. All the plans share it, so many shapes cost
  /// the memory of the largest. It is kept between calls, since moving it patches every launch.
  struct Arena {
    std::size_t index;
    const runtime::Lane* lane;
    bool is_leased = false;
    std::unique_ptr<runtime::Storage> storage;
  };

  class Lease;

  std::shared_ptr<Entry> entry_for(Arguments arguments, std::string_view key, const Body& body);
  std::shared_ptr<Entry> find(const std::string& key, Arguments arguments);
  std::vector<std::shared_ptr<Entry>> make_room();

  std::size_t capacity_;
  std::mutex mutex_;
  std::uint64_t uses_ = 0;
  /// Plans with one key differ in how their arguments overlap.
  std::unordered_multimap<std::string, std::shared_ptr<Entry>> entries_;
  std::deque<Arena> arenas_;
};

}  // namespace tenslet::graph
