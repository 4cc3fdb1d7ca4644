#include "engine/kv_pool.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>

#include <tenslet/error.hpp>
#include <tenslet/memory.hpp>

namespace tenslet::models {
namespace {

/// The pool doubles until it has this size, and then grows by as much at a time.
constexpr std::int64_t growth_bytes = std::int64_t{512} << 20;
/// Room for the answer to a prompt, so that most requests grow the pool once at most.
constexpr std::int64_t pages_ahead = 16;
/// What is left of the device for a step's temporaries and for the driver.
constexpr std::int64_t most_headroom_bytes = std::int64_t{2} << 30;

}  // namespace

KvPool::KvPool(const DecoderModel& model, DType dtype)
    : kv_heads_(model.spec.kv_heads),
      head_dim_(model.spec.head_dim),
      dtype_(dtype),
      device_(model.device),
      tensors_(2 * model.spec.layers) {}

std::int64_t KvPool::page_bytes() const {
  const auto element_bytes = static_cast<std::int64_t>(size_of(dtype_));
  return std::max<std::int64_t>(
      1, std::ssize(tensors_) * kv_heads_ * page_size * head_dim_ * element_bytes);
}

std::int64_t KvPool::size_for(std::int64_t needed) const {
  const std::int64_t unit = std::max<std::int64_t>(1, growth_bytes / page_bytes());
  const std::int64_t wanted = needed + std::min(pages_ahead, unit / 4);
  const auto doubled = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
  return std::min(doubled, round_up(wanted, unit));
}

std::int64_t KvPool::affordable_pages() const {
  const std::int64_t total = memory_limit(device_).value_or(describe(device_).memory_bytes);
  if (total == 0) return std::numeric_limits<std::int32_t>::max();
  const std::int64_t headroom = std::min(most_headroom_bytes, total / 8);
  // The allocator rounds a large block up by as much as an eighth.
  const std::int64_t room = (total - headroom) / 9 * 8 - stats(device_).bytes_in_use;
  return pages_ + std::max<std::int64_t>(room, 0) / page_bytes();
}

Tensor KvPool::grown(const Tensor& old, std::int64_t pages) const {
  Tensor tensor = empty({1 + pages, kv_heads_, page_size, head_dim_}, dtype_, device_);
  if (pages_ > 0) tensor.slice(0, 0, 1 + pages_).copy_(old.slice(0, 0, 1 + pages_));
  return tensor;
}

void KvPool::grow(std::int64_t pages) {
  // A tensor at a time, and what is outgrown goes back to the device, so it is never held twice.
  std::int64_t outgrown_bytes = 0;
  auto next = tensors_.begin();
  try {
    for (; next != tensors_.end(); ++next) {
      *next = grown(*next, pages);
      outgrown_bytes += pages_ * page_bytes() / std::ssize(tensors_);
      if (outgrown_bytes < growth_bytes / 4) continue;
      release_cached_memory(device_);
      outgrown_bytes = 0;
    }
  } catch (const OutOfMemoryError&) {
    if (pages_ == 0) {
      clear();
      throw;
    }
    // The views come first, so that the sizes agree even if a copy finds no room.
    const std::span done(tensors_.begin(), next);
    for (Tensor& tensor : done) tensor = tensor.slice(0, 0, 1 + pages_);
    for (Tensor& tensor : done) tensor = grown(tensor, pages_);
    throw;
  }
  pages_ = pages;
}

void KvPool::clear() {
  std::ranges::fill(tensors_, Tensor());
  pages_ = 0;
}

}  // namespace tenslet::models
