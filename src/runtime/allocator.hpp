// The caching allocator: best fit within large segments, which are split and joined again.
// Where a device needs whole allocations, a block is always a whole segment.
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <set>
#include <tuple>
#include <vector>

#include "runtime/backend.hpp"
#include "runtime/lane.hpp"

namespace tenslet::runtime {

/// Each lane has its own pool. A block goes back to the pool that it came from, where it can be
/// reused at once, since the lane runs its work in order.
class Allocator {
  struct Pool;

 public:
  /// A piece of one of the back end's allocations.
  struct Block {
    Address address;
    std::int64_t bytes = 0;

   private:
    friend Allocator;
    Pool* pool = nullptr;
    bool is_free = false;
    /// Its neighbours in the segment.
    Block* previous = nullptr;
    Block* next = nullptr;
  };

  /// Work on a lane other than the block's own, which has to end before the block is reused.
  struct Hold {
    Lane* lane;
    Epoch epoch;
  };

  struct Usage {
    std::int64_t in_use = 0;
    std::int64_t peak = 0;
    /// All that has been taken from the back end, in use or not.
    std::int64_t reserved = 0;
  };

  Allocator(Backend& backend, Device device)
      : backend_(backend), device_(device), rules_(backend.memory_rules()) {}

  /// A block of at least `bytes`, which is positive, for work on `lane`. Throws OutOfMemoryError.
  Block* allocate(const Lane& lane, std::int64_t bytes);

  /// Never calls the back end, so it is safe while the process exits.
  void free(Block* block, std::vector<Hold> holds = {}) noexcept;

  /// Gives every segment with nothing in use back to the back end.
  void release_cached();

  Usage usage() const;
  void reset_peak();

 private:
  struct SmallestFirst {
    using is_transparent = void;
    static auto key(const Block* block) {
      return std::tuple(block->bytes, block->address.allocation, block->address.offset);
    }
    bool operator()(const Block* a, const Block* b) const { return key(a) < key(b); }
    bool operator()(const Block* a, std::int64_t bytes) const { return a->bytes < bytes; }
  };

  struct Pool {
    std::set<Block*, SmallestFirst> free_blocks;
    std::int64_t reserved = 0;
    std::int64_t taken = 0;
    std::int64_t most_taken = 0;
  };

  struct Held {
    Block* block;
    std::vector<Hold> holds;
  };

  Pool& pool_for(const Lane& lane, std::int64_t bytes);
  Block* take_cached(Pool& pool, std::int64_t bytes);
  Block* grow(Pool& pool, std::int64_t bytes);
  Block* new_segment(Pool& pool, std::int64_t bytes);
  void put_back(Block* block);
  void collect_held();
  void wait_for_held();
  void release_idle(Pool& pool);

  Backend& backend_;
  Device device_;
  MemoryRules rules_;
  mutable std::mutex mutex_;
  std::deque<Pool> pools_;
  std::vector<Held> held_;
  Usage usage_;
};

}  // namespace tenslet::runtime
