#include "engine/page_allocator.hpp"

#include <algorithm>
#include <utility>

namespace tenslet::models {

void PageAllocator::grow(std::int64_t capacity) {
  const std::int64_t before = this->capacity();
  free_.reserve(capacity);
  pages_.resize(1 + capacity);
  for (auto page = static_cast<std::int32_t>(capacity); page > before; --page) {
    free_.push_back(page);
  }
}

void PageAllocator::clear() {
  forget_prefixes();
  free_.clear();
  pages_.resize(1);
}

PageAllocator::Key PageAllocator::next_key(const PageList& list,
                                           std::span<const std::int32_t> tokens) {
  Key key{.prefix = list.prefix, .tokens = {}};
  std::ranges::copy(tokens.subspan(list.published * page_size, page_size), key.tokens.begin());
  return key;
}

PageList PageAllocator::reuse(std::span<const std::int32_t> tokens, bool kind) {
  PageList list{.prefix = root_ + (kind ? 1 : 0)};
  list.pages.reserve(tokens.size() / page_size);
  for (; list.published < std::ssize(tokens) / page_size; ++list.published) {
    const auto found = index_.find(next_key(list, tokens));
    if (found == index_.end()) break;
    list.pages.push_back(found->second);
    Page& page = pages_[found->second];
    if (page.users++ == 0) remove_idle(found->second);
    list.prefix = page.prefix;
  }
  return list;
}

void PageAllocator::extend(PageList& list, std::int64_t count) {
  while (std::ssize(list.pages) < count) {
    if (free_.empty()) evict_oldest();
    list.pages.push_back(free_.back());
    pages_[free_.back()].users = 1;
    free_.pop_back();
  }
}

void PageAllocator::publish(PageList& list, std::span<const std::int32_t> tokens) {
  for (; list.published < std::ssize(tokens) / page_size; ++list.published) {
    // Another text may have computed the same page meanwhile. This one's then stays its own.
    const auto [entry, is_new] = index_.emplace(next_key(list, tokens), list.pages[list.published]);
    Page& page = pages_[entry->second];
    if (is_new) {
      page.entry = entry;
      page.prefix = ++last_prefix_;
    }
    list.prefix = page.prefix;
  }
}

void PageAllocator::release(PageList& list) {
  // A page is of no use without those before it, so the last is the first to be evicted.
  for (; !list.pages.empty(); list.pages.pop_back()) {
    Page& page = pages_[list.pages.back()];
    if (--page.users > 0) continue;
    if (page.entry) {
      add_idle(list.pages.back());
    } else {
      free_.push_back(list.pages.back());
    }
  }
  list = {};
}

void PageAllocator::add_idle(std::int32_t page) {
  const std::int32_t newest = std::exchange(pages_[scratch_page].older, page);
  pages_[newest].newer = page;
  pages_[page].older = newest;
  pages_[page].newer = scratch_page;
  ++idle_;
}

void PageAllocator::remove_idle(std::int32_t page) {
  const Page& removed = pages_[page];
  pages_[removed.older].newer = removed.newer;
  pages_[removed.newer].older = removed.older;
  --idle_;
}

void PageAllocator::evict_oldest() {
  const std::int32_t oldest = pages_[scratch_page].newer;
  Page& page = pages_[oldest];
  if (page.entry) index_.erase(*page.entry);
  page.entry.reset();
  remove_idle(oldest);
  free_.push_back(oldest);
}

void PageAllocator::forget_prefixes() {
  while (idle_ > 0) evict_oldest();
  root_ = last_prefix_ + 1;
  last_prefix_ += 2;
}

}  // namespace tenslet::models
