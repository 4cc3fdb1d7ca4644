#include "engine/paged_cache.hpp"

#include <algorithm>

#include <tenslet/error.hpp>

namespace tenslet::models {
namespace {

/// A cache that is smaller than this grows rather than evict a prefix, and is kept while idle.
constexpr std::int64_t small_bytes = std::int64_t{256} << 20;

std::int64_t limit_of(const DecoderModel& model, const EngineOptions& options) {
  if (options.cache_tokens) return pages_for(*options.cache_tokens);
  return std::max(options.max_sequences * pages_for(model.spec.positions),
                  pages_for(options.reserved_tokens));
}

}  // namespace

PagedCache::PagedCache(const DecoderModel& model, const EngineOptions& options)
    : pool_(model, options.cache_dtype.value_or(model.dtype)),
      limit_(limit_of(model, options)),
      ceiling_(limit_) {
  if (options.reserved_tokens > 0) grow(pages_for(options.reserved_tokens));
  if (options.reserve_all && model.device.kind() == DeviceKind::cuda) {
    reserve_all(options.memory_share);
  }
}

/// Other processes may hold some of the device's memory, which only an allocation shows.
void PagedCache::reserve_all(double share) {
  const auto room =
      static_cast<std::int64_t>(share * static_cast<double>(pool_.affordable_pages()));
  for (std::int64_t pages = std::min(limit_, room); pages > pool_.pages(); pages = pages * 3 / 4) {
    try {
      grow(pages);
      limit_ = ceiling_ = pages;
    } catch (const OutOfMemoryError&) {
      // A quarter less is tried next, which also leaves room for the steps.
    }
  }
}

bool PagedCache::try_extend(PageList& list, std::int64_t tokens, std::int64_t spare) {
  const std::int64_t missing = pages_for(tokens) - std::ssize(list.pages);
  if (missing <= 0) return true;
  const std::int64_t lacking = missing + spare - allocator_.available();
  const bool is_small = pool_.pages() * pool_.page_bytes() < small_bytes;
  if (lacking > 0 || (is_small && missing > allocator_.free())) {
    try_grow(pool_.pages() + std::max<std::int64_t>(lacking, 1));
  }
  if (missing + spare > allocator_.available()) return false;
  allocator_.extend(list, pages_for(tokens));
  return true;
}

void PagedCache::extend_alone(PageList& list, std::int64_t tokens) {
  if (try_extend(list, tokens)) return;
  grow(pages_for(tokens));
  allocator_.extend(list, pages_for(tokens));
}

void PagedCache::try_grow(std::int64_t needed) {
  const std::int64_t wanted = std::min({pool_.size_for(needed), ceiling_, budget_});
  if (wanted <= pool_.pages()) return;
  const std::int64_t pages = std::min(wanted, pool_.affordable_pages());
  try {
    if (pages > pool_.pages()) grow(pages);
  } catch (const OutOfMemoryError&) {
    // Sequences then wait for one another, and only one that does not fit alone fails.
  }
  if (pool_.pages() < wanted) ceiling_ = pool_.pages();
}

void PagedCache::grow(std::int64_t pages) {
  try {
    pool_.grow(pages);
    allocator_.grow(pages);
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (...) {
    // The layers may now differ in size. This ends the step, and `recover` drops the pages too.
    pool_.clear();
    throw;
  }
  ceiling_ = limit_;
}

void PagedCache::trim() {
  if (pool_.pages() * pool_.page_bytes() > small_bytes) clear();
}

void PagedCache::recover() {
  // A fault on the device is reported late, after pages that it spoiled may have been offered.
  allocator_.forget_prefixes();
  if (pool_.pages() != allocator_.capacity()) clear();
}

void PagedCache::shrink_to(std::int64_t pages) {
  clear();
  budget_ = pages;
}

void PagedCache::allow_growth() {
  budget_ = INT64_MAX;
  ceiling_ = limit_;
}

void PagedCache::clear() {
  pool_.clear();
  allocator_.clear();
  ceiling_ = limit_;
}

}  // namespace tenslet::models
