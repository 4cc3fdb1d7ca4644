#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>

namespace tenslet::models {

/// Puts an array that fills most of a huge page on whole ones. In a virtual machine, the faults of
/// a window's small pages take longer than all the work on its samples.
template <class T>
struct HugePageAllocator {
  using value_type = T;

  T* allocate(std::size_t count) {
    const std::size_t bytes = count * sizeof(T);
    if (!is_huge(count)) return static_cast<T*>(::operator new(bytes));
    const std::size_t whole = (bytes + page_bytes - 1) / page_bytes * page_bytes;
    void* memory = ::operator new (whole, std::align_val_t{page_bytes});
    madvise(memory, whole, MADV_HUGEPAGE);
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, std::size_t count) {
    if (!is_huge(count)) return ::operator delete(memory);
    ::operator delete (memory, std::align_val_t{page_bytes});
  }

  friend bool operator==(const HugePageAllocator&, const HugePageAllocator&) = default;

 private:
  static constexpr std::size_t page_bytes = std::size_t{2} << 20;

  static bool is_huge(std::size_t count) { return count * sizeof(T) > page_bytes / 2; }
};

}  // namespace tenslet::models
