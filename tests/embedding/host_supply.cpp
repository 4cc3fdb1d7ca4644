#include "embedding/host_supply.hpp"

#include <cerrno>
#include <cstdlib>
#include <new>

using tenslet::testing::objects;
using tenslet::testing::segments;

#pragma GCC visibility push(default)

extern "C" int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) {
  if (segments.refuses()) return ENOMEM;
  *memory = std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
  return *memory != nullptr ? 0 : ENOMEM;
}

// A sanitizer pairs its own `new` and `delete`, so all the usual forms are replaced together.
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return objects.refuses() ? nullptr : std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

#pragma GCC visibility pop
