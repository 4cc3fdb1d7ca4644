// Which pages of the KV cache are whose. A full page is shared by all the texts that have the same
// tokens up to its end, and is kept after the last of them until its room is needed.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/kv_pool.hpp"

namespace tenslet::models {

/// The pages of one text, in order.
struct PageList {
  std::vector<std::int32_t> pages{};
  /// How many of them others have been offered, and what stands for the tokens of those.
  std::int64_t published = 0;
  std::uint64_t prefix = 0;
};

/// Giving pages back allocates nothing, so it works when the host is out of memory too.
class PageAllocator {
 public:
  std::int64_t capacity() const { return std::ssize(pages_) - 1; }
  /// Those that hold nothing, and with them those that only keep a prefix for later.
  std::int64_t free() const { return std::ssize(free_); }
  std::int64_t available() const { return std::ssize(free_) + idle_; }

  void grow(std::int64_t capacity);
  /// With no page in use, leaves it with none.
  void clear();

  /// Starts a list with the pages that hold the longest known prefix of `tokens`. Texts of another
  /// `kind` have other keys and values.
  PageList reuse(std::span<const std::int32_t> tokens, bool kind);
  /// Adds pages, of which enough must be available, until it has `count`.
  void extend(PageList& list, std::int64_t count);
  /// Offers the pages that `tokens`, whose keys and values the list holds, have filled.
  void publish(PageList& list, std::span<const std::int32_t> tokens);
  void release(PageList& list);

  /// What lists that exist publish from now on is never found either.
  void forget_prefixes();

 private:
  /// Whole tokens are compared, so no collision of hashes can give one text another's cache.
  struct Key {
    std::uint64_t prefix;
    std::array<std::int32_t, page_size> tokens;

    friend auto operator<=>(const Key&, const Key&) = default;
  };
  using Index = std::map<Key, std::int32_t>;

  struct Page {
    std::int64_t users = 0;
    /// If it is published: its entry, and what stands for all the tokens up to its end.
    std::optional<Index::iterator> entry{};
    std::uint64_t prefix = 0;
    /// If it is published and has no users: its neighbours in the ring of such pages.
    std::int32_t older = scratch_page;
    std::int32_t newer = scratch_page;
  };

  /// Of the first page that the list has not published.
  static Key next_key(const PageList& list, std::span<const std::int32_t> tokens);
  void add_idle(std::int32_t page);
  void remove_idle(std::int32_t page);
  void evict_oldest();

  /// The first is the scratch page, which lies between the newest idle page and the oldest.
  std::vector<Page> pages_{1};
  /// It has room for all the pages.
  std::vector<std::int32_t> free_;
  std::int64_t idle_ = 0;
  Index index_;
  /// This and the next number stand for the empty texts of the two kinds.
  std::uint64_t root_ = 0;
  std::uint64_t last_prefix_ = 1;
};

}  // namespace tenslet::models
