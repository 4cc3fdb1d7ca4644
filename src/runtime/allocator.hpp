// The caching allocator: best fit within large segments, which are split and joined again.
// Where a device needs whole allocations, a block is always a whole segment.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "runtime/backend.hpp"
#include "runtime/stream_timeline.hpp"

namespace tenslet::runtime {

/// The last uses of some memory on one timeline. They form a list that only grows, by one for each
/// timeline.
struct Use {
  StreamTimeline* timeline = nullptr;
  std::atomic<Epoch> read = 0;
  std::atomic<Epoch> written = 0;
  std::atomic<Use*> next = nullptr;

  /// Whether these uses, and the rest of the list, are done. Does not wait.
  bool are_all_done() const;
  /// Deletes a list, which may be null.
  static void discard(Use* first) noexcept;
};

/// Each timeline has its own pool. A block goes back to the pool that it came from, where it can be
/// reused at once, since the timeline runs its work in order.
class Allocator {
  struct Pool;

 public:
  struct Block;

 private:
  struct SmallestFirst {
    using is_transparent = void;
    bool operator()(const Block* a, const Block* b) const;
    bool operator()(const Block* a, std::int64_t bytes) const;
  };
  using FreeBlocks = std::set<Block*, SmallestFirst>;

 public:
  /// A piece of one of the back end's allocations.
  struct Block {
    Address address;
    std::int64_t bytes = 0;

   private:
    friend Allocator;
    bool is_free() const { return entry.empty(); }

    Pool* pool = nullptr;
    /// Its node of the pool's set. It is kept here while the block is taken, so that freeing the
    /// block allocates nothing.
    FreeBlocks::node_type entry;
    /// Its neighbours in the segment.
    Block* previous = nullptr;
    Block* next = nullptr;
    /// Once it is freed, the work on other timelines that has to end before it is reused.
    Use* holds = nullptr;
    Block* next_held = nullptr;
  };

  struct Usage {
    std::int64_t in_use = 0;
    std::int64_t peak = 0;
    /// All that has been taken from the back end, in use or not.
    std::int64_t reserved = 0;
  };

  Allocator(Backend& backend, Device device)
      : backend_(backend), device_(device), rules_(backend.memory_rules()) {}

  /// A block of at least `bytes`, which is positive, for work on `timeline`. Throws
  /// OutOfMemoryError.
  Block* allocate(const StreamTimeline& timeline, std::int64_t bytes);

  /// Takes over `holds`, the uses on timelines other than the block's own. It never calls the back
  /// end and allocates nothing, so it is safe while the process exits, and when memory has run out.
  void free(Block* block, Use* holds) noexcept;

  /// Gives every segment with nothing in use back to the back end.
  void release_cached();

  /// The most that may be reserved. What is idle is released, if more than that is reserved now.
  void set_limit(std::optional<std::int64_t> bytes);
  std::optional<std::int64_t> limit() const;

  Usage usage() const;
  void reset_peak();

 private:
  struct Pool {
    FreeBlocks free_blocks;
    std::int64_t reserved = 0;
    std::int64_t taken = 0;
    std::int64_t most_taken = 0;
    /// Left over from a merge, for the next split, since most operations do one of each.
    std::unique_ptr<Block> spare;
  };

  static std::unique_ptr<Block> make_block(Pool& pool);
  static void split(Block* block, std::int64_t bytes);
  Pool& pool_for(const StreamTimeline& timeline, std::int64_t bytes);
  Block* take_cached(Pool& pool, std::int64_t bytes);
  Block* grow(Pool& pool, std::int64_t bytes);
  Block* new_segment(Pool& pool, std::int64_t bytes);
  static void put_back(Block* block) noexcept;
  void collect_held();
  void wait_for_held();
  void release_idle(Pool& pool);
  [[noreturn]] void refuse(std::int64_t bytes) const;

  Backend& backend_;
  Device device_;
  MemoryRules rules_;
  mutable std::mutex mutex_;
  std::deque<Pool> pools_;
  Block* held_ = nullptr;
  std::optional<std::int64_t> limit_;
  Usage usage_;
};

}  // namespace tenslet::runtime
