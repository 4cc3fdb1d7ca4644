#include "core/lazy_backend.hpp"
#include "core/support.hpp"

namespace tenslet::testing {
namespace {

class Interop : public ::testing::Test {
 protected:
  Tensor window(std::size_t first, std::int64_t count) {
    return borrow({.data = &memory[first],
                   .shape = {count},
                   .strides = {1},
                   .device = device,
                   .owner = owner});
  }

  Device device = LazyDevice::make().device;
  Floats memory{1, 2, 3, 4};
  std::shared_ptr<int> owner = std::make_shared<int>();
};

TEST_F(Interop, BorrowedMemoryIsGivenBackOnlyAfterItsWork) {
  const Tensor doubled = window(1, 3) * 2;
  EXPECT_EQ(owner.use_count(), 2);
  EXPECT_EQ(values(doubled), (Floats{4, 6, 8}));
  EXPECT_EQ(owner.use_count(), 1);
}

TEST_F(Interop, BorrowedMemoryWaitsForEveryStream) {
  const Stream other(device);
  {
    const Tensor x = window(0, 4);
    const StreamScope scope(other);
    x += 1;
  }
  synchronize(device);
  EXPECT_EQ(owner.use_count(), 2);
  other.synchronize();
  EXPECT_EQ(owner.use_count(), 1);
  EXPECT_EQ(memory, (Floats{2, 3, 4, 5}));
}

TEST_F(Interop, OverlappingBorrowingsAreOrderedAcrossStreams) {
  const Tensor older = window(0, 3);
  const Tensor newer = window(1, 3);
  const Stream other(device);
  const auto on_other = [&](const Tensor& x) {
    const StreamScope scope(other);
    x *= 10;
  };
  on_other(older);
  EXPECT_EQ(values(newer), (Floats{20, 30, 4}));
  on_other(newer);
  EXPECT_EQ(values(older), (Floats{10, 200, 300}));
}

TEST_F(Interop, LentMemoryComesBackAsAViewOfItsTensor) {
  const Tensor x = floats({1, 2, 3, 4}, device);
  const Tensor back = borrow(lend(x.slice(0, 1)));
  {
    const StreamScope scope{Stream(device)};
    back += 10;
  }
  EXPECT_EQ(values(x), (Floats{1, 12, 13, 14}));
}

TEST_F(Interop, ALoanKeepsItsMemory) {
  const SharedView loan = lend(floats({1, 2}));
  const Tensor next = floats({7, 8});
  EXPECT_EQ(static_cast<const float*>(loan.data)[1], 2);
}

TEST_F(Interop, RefusesWhatItCannotRepresent) {
  EXPECT_FAILS(borrow({.data = &memory[3], .shape = {2}, .strides = {-1}}), ArgumentError,
               "negative");
  EXPECT_FAILS(borrow({.data = reinterpret_cast<char*>(memory.data()) + 1}), ArgumentError,
               "aligned to 4 bytes");
  EXPECT_FAILS(compile([](const Tensor& x) { lend(x); })(floats({1})), UnsupportedError,
               "compiled function");
}

}  // namespace
}  // namespace tenslet::testing
