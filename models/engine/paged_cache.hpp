// The KV cache of many sequences: its pages, and when it grows for more.
#pragma once

#include <cstdint>

#include "engine/kv_pool.hpp"
#include "engine/page_allocator.hpp"

namespace tenslet::models {

class PagedCache {
 public:
  PagedCache(const DecoderModel& model, const EngineOptions& options);

  const KvPool& pool() const { return pool_; }
  PageAllocator& allocator() { return allocator_; }
  const PageAllocator& allocator() const { return allocator_; }
  std::int64_t most_pages() const { return limit_; }

  /// Gives the list pages for that many tokens, if `spare` more are then still available.
  bool try_extend(PageList& list, std::int64_t tokens, std::int64_t spare = 0);
  /// For a list that has the cache to itself. Throws OutOfMemoryError.
  void extend_alone(PageList& list, std::int64_t tokens);

  /// With no page in use, frees the memory of a large cache.
  void trim();
  /// After a failed step, and with no page in use, forgets all that the pages hold.
  void recover();
  /// With no page in use, frees the memory. Until `allow_growth`, it then grows past so many pages
  /// only for a list that is alone.
  void shrink_to(std::int64_t pages);
  /// Forgets that memory was short.
  void allow_growth();

 private:
  void reserve_all(double share);
  void try_grow(std::int64_t needed);
  void grow(std::int64_t pages);
  void clear();

  KvPool pool_;
  PageAllocator allocator_;
  /// What the options allow or `reserve_all` took, and what the device has been found to have room
  /// for.
  std::int64_t limit_;
  std::int64_t ceiling_;
  /// What has been found to leave room for a step's temporaries.
  std::int64_t budget_ = INT64_MAX;
};

}  // namespace tenslet::models
