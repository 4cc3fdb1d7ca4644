#include "runtime/allocator.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <string>
#include <thread>
#include <tuple>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::runtime {
namespace {

constexpr std::int64_t mebibyte = 1 << 20;

/// Small blocks have pools of their own, so that a long-lived scalar never pins a large segment.
constexpr std::int64_t largest_small_block = mebibyte;
constexpr std::int64_t segment_unit = 2 * mebibyte;

/// A pool may hold twice the most that it ever had in use, and this much more.
constexpr std::int64_t pool_slack = 32 * mebibyte;

/// A segment this large has no spare end, where a small tensor would keep it from being released.
constexpr std::int64_t least_exact_segment = 1024 * mebibyte;

/// Eight sizes to each doubling, so that a slowly growing tensor seldom needs a new segment.
std::int64_t segment_size(std::int64_t bytes, const MemoryRules& rules) {
  const auto floor = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)));
  const std::int64_t unit = rules.whole_allocations ? block_alignment : segment_unit;
  const std::int64_t step = bytes < least_exact_segment ? std::max(floor / 8, unit) : unit;
  return std::min(round_up(bytes, step), rules.largest_allocation);
}

std::string readable(std::int64_t bytes) {
  if (bytes < mebibyte) return fmt::format("{} bytes", bytes);
  const double mebibytes = static_cast<double>(bytes) / mebibyte;
  if (mebibytes < 1024) return fmt::format("{:.1f} MiB", mebibytes);
  return fmt::format("{:.2f} GiB", mebibytes / 1024);
}

}  // namespace

bool Use::are_all_done() const {
  for (const Use* use = this; use != nullptr; use = use->next) {
    if (!use->timeline->has_passed(std::max<Epoch>(use->read, use->written))) return false;
  }
  return true;
}

void Use::discard(Use* first) noexcept {
  while (first != nullptr) {
    const std::unique_ptr<Use> use(first);
    first = use->next;
  }
}

bool Allocator::SmallestFirst::operator()(const Block* a, const Block* b) const {
  return std::tie(a->bytes, a->address.allocation, a->address.offset) <
         std::tie(b->bytes, b->address.allocation, b->address.offset);
}

bool Allocator::SmallestFirst::operator()(const Block* a, std::int64_t bytes) const {
  return a->bytes < bytes;
}

Allocator::Block* Allocator::allocate(const StreamTimeline& timeline, std::int64_t bytes) {
  bytes = round_up(bytes, block_alignment);
  if (bytes > rules_.largest_allocation) {
    fail<OutOfMemoryError>(
        "out of memory on {}: could not allocate {}, since one tensor there holds at most {}",
        device_, readable(bytes), readable(rules_.largest_allocation));
  }
  const std::lock_guard lock(mutex_);
  collect_held();
  Pool& pool = pool_for(timeline, bytes);
  Block* block = take_cached(pool, bytes);
  if (block == nullptr) block = grow(pool, bytes);
  if (block->bytes > bytes && !rules_.whole_allocations) split(block, bytes);

  pool.taken += block->bytes;
  pool.most_taken = std::max(pool.most_taken, pool.taken);
  usage_.in_use += block->bytes;
  usage_.peak = std::max(usage_.peak, usage_.in_use);
  return block;
}

void Allocator::free(Block* block, Use* holds) noexcept {
  const std::lock_guard lock(mutex_);
  usage_.in_use -= block->bytes;
  if (holds == nullptr) return put_back(block);
  block->holds = holds;
  block->next_held = std::exchange(held_, block);
}

void Allocator::release_cached() {
  const std::lock_guard lock(mutex_);
  wait_for_held();
  for (Pool& pool : pools_) {
    release_idle(pool);
    pool.most_taken = pool.taken;
  }
}

void Allocator::set_limit(std::optional<std::int64_t> bytes) {
  std::unique_lock lock(mutex_);
  limit_ = bytes;
  const bool is_over = bytes && usage_.reserved > *bytes;
  lock.unlock();
  if (is_over) release_cached();
}

std::optional<std::int64_t> Allocator::limit() const {
  const std::lock_guard lock(mutex_);
  return limit_;
}

Allocator::Usage Allocator::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

void Allocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  usage_.peak = usage_.in_use;
}

std::unique_ptr<Allocator::Block> Allocator::make_block(Pool& pool) {
  if (pool.spare) return std::move(pool.spare);
  auto block = std::make_unique<Block>();
  block->pool = &pool;
  FreeBlocks maker{block.get()};
  block->entry = maker.extract(maker.begin());
  return block;
}

/// Frees all of a block but its first `bytes`. If that throws, all of it is free.
void Allocator::split(Block* block, std::int64_t bytes) {
  FreeBlocks& free_blocks = block->pool->free_blocks;
  Block* rest = nullptr;
  try {
    rest = make_block(*block->pool).release();
  } catch (const std::bad_alloc&) {
    free_blocks.insert(std::move(block->entry));
    throw;
  }
  rest->address = {block->address.allocation, block->address.offset + bytes};
  rest->bytes = std::exchange(block->bytes, bytes) - bytes;
  rest->previous = block;
  rest->next = std::exchange(block->next, rest);
  if (rest->next != nullptr) rest->next->previous = rest;
  free_blocks.insert(std::move(rest->entry));
}

Allocator::Pool& Allocator::pool_for(const StreamTimeline& timeline, std::int64_t bytes) {
  const std::size_t index = 2 * timeline.index() + (bytes > largest_small_block ? 1 : 0);
  if (pools_.size() <= index) pools_.resize(index + 1);
  return pools_[index];
}

Allocator::Block* Allocator::take_cached(Pool& pool, std::int64_t bytes) {
  const auto best = pool.free_blocks.lower_bound(bytes);
  if (best == pool.free_blocks.end()) return nullptr;
  // What is left over of a whole allocation serves nobody.
  if (rules_.whole_allocations && (*best)->bytes > 2 * bytes) return nullptr;
  Block* block = *best;
  block->entry = pool.free_blocks.extract(best);
  return block;
}

Allocator::Block* Allocator::grow(Pool& pool, std::int64_t bytes) {
  // Ever larger requests would otherwise leave behind segments that are too small to serve them.
  const std::int64_t needed = std::max(pool.most_taken, pool.taken + bytes);
  if (pool.reserved + bytes > 2 * needed + pool_slack) release_idle(pool);
  if (Block* block = new_segment(pool, segment_size(bytes, rules_))) return block;

  wait_for_held();
  if (Block* block = take_cached(pool, bytes)) return block;
  for (Pool& other : pools_) release_idle(other);
  if (Block* block = new_segment(pool, bytes)) return block;
  refuse(bytes);
}

void Allocator::refuse(std::int64_t bytes) const {
  const std::int64_t total = backend_.describe().memory_bytes;
  std::string bound;
  if (limit_ && bytes > *limit_ - usage_.reserved) {
    bound = fmt::format(" and a limit of {}, from set_memory_limit", readable(*limit_));
  } else if (total > 0) {
    bound = fmt::format(" and {} on the device in all", readable(total));
  }
  fail<OutOfMemoryError>(
      "out of memory on {}: could not allocate {}, with {} in use by tensors, {} reserved{}",
      device_, readable(bytes), readable(usage_.in_use), readable(usage_.reserved), bound);
}

Allocator::Block* Allocator::new_segment(Pool& pool, std::int64_t bytes) {
  if (limit_ && bytes > *limit_ - usage_.reserved) return nullptr;
  std::unique_ptr<Block> block = make_block(pool);
  try {
    block->address.allocation = backend_.allocate(bytes);
  } catch (const OutOfMemoryError&) {
    return nullptr;
  }
  block->bytes = bytes;
  pool.reserved += bytes;
  usage_.reserved += bytes;
  return block.release();
}

void Allocator::put_back(Block* block) noexcept {
  Pool& pool = *block->pool;
  pool.taken -= block->bytes;
  const auto absorb_next = [&](Block* first) {
    Block* second = first->next;
    first->bytes += second->bytes;
    first->next = second->next;
    if (first->next != nullptr) first->next->previous = first;
    second->previous = second->next = nullptr;
    second->address = {};
    pool.spare.reset(second);
  };
  if (block->next != nullptr && block->next->is_free()) {
    block->next->entry = pool.free_blocks.extract(block->next);
    absorb_next(block);
  }
  if (block->previous != nullptr && block->previous->is_free()) {
    block = block->previous;
    block->entry = pool.free_blocks.extract(block);
    absorb_next(block);
  }
  pool.free_blocks.insert(std::move(block->entry));
}

void Allocator::collect_held() {
  // One at a time, so that the list stays whole if the back end throws.
  for (Block** link = &held_; *link != nullptr;) {
    Block* block = *link;
    if (!block->holds->are_all_done()) {
      link = &block->next_held;
      continue;
    }
    *link = block->next_held;
    Use::discard(std::exchange(block->holds, nullptr));
    put_back(block);
  }
}

void Allocator::wait_for_held() {
  // Synchronising the other timelines would also wait for the work that came later.
  for (collect_held(); held_ != nullptr; collect_held()) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void Allocator::release_idle(Pool& pool) {
  for (auto at = pool.free_blocks.begin(); at != pool.free_blocks.end();) {
    if ((*at)->previous != nullptr || (*at)->next != nullptr) {
      ++at;
      continue;
    }
    const std::unique_ptr<Block> segment(*at);
    at = pool.free_blocks.erase(at);
    backend_.release(segment->address.allocation);
    pool.reserved -= segment->bytes;
    usage_.reserved -= segment->bytes;
  }
}

}  // namespace tenslet::runtime
