// The host's memory runs out: that of the CPU's tensors, and that of everything else.
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

#include "embedding/sweep.hpp"

namespace {

/// Lets so many calls through, and then refuses them all, as a machine that is full would.
class Supply {
 public:
  void arm(int skipped) {
    left_ = skipped;
    is_armed_ = true;
  }
  bool disarm() { return is_armed_.exchange(false) && left_ < 0; }
  bool refuses() { return is_armed_ && --left_ < 0; }

 private:
  std::atomic<bool> is_armed_ = false;
  std::atomic<int> left_ = 0;
};

constinit Supply segments;
constinit Supply objects;

}  // namespace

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

namespace tenslet::testing {
namespace {

class HostFaults : public ::testing::TestWithParam<Regime> {
 protected:
  void SetUp() override { set_default_device("cpu"); }
};
TEST_IN_EACH_REGIME(HostFaults);

TEST_P(HostFaults, EachAllocationOfAnObject) {
  // A launch's own small allocations may come between two of the optimizer's launches.
  sweep<std::bad_alloc>(GetParam(), {.arm = [](int skipped) { objects.arm(skipped); },
                                     .disarm = [] { return objects.disarm(); },
                                     .is_undone = false,
                                     .stride = 37});
}

TEST_P(HostFaults, EachAllocationOfASegment) {
  // A stream that has just been made has no segment yet, and the cap keeps them small.
  std::optional<StreamScope> scope;
  const Stream stream;
  const auto arm = [&](int skipped) {
    scope.emplace(stream);
    set_memory_limit(reserved_bytes() + (1 << 20));
    segments.arm(skipped);
  };
  const auto disarm = [&] {
    scope.reset();
    set_memory_limit(std::nullopt);
    return segments.disarm();
  };
  sweep<OutOfMemoryError>(GetParam(), {.arm = arm, .disarm = disarm});
}

TEST(HostMemory, NoneIsNeededToUnwind) {
  set_default_device("cpu");
  const Model model;
  const std::int64_t before = settled_bytes();
  {
    const StreamScope outer{Stream()};
    const Tensor history = model(Model::batch(0));
    const StreamScope inner{Stream()};
    const Tensor shared = history + 1;
    objects.arm(0);
  }
  objects.disarm();
  EXPECT_EQ(settled_bytes(), before);
}

}  // namespace
}  // namespace tenslet::testing
