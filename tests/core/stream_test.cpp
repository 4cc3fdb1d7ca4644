#include "core/lazy_backend.hpp"
#include "core/support.hpp"

namespace tenslet::testing {
namespace {

class Streams : public ::testing::Test {
 protected:
  template <class Work>
  static auto on(const Stream& stream, const Work& work) {
    const StreamScope scope(stream);
    return work();
  }

  LazyDevice& lazy = LazyDevice::make();
  Device device = lazy.device;
  Stream other{device};
};

TEST_F(Streams, OneStreamNeedsNoMarkers) {
  const Tensor x = floats({1, 2}, device);
  for (int round = 0; round < 10; ++round) x += x * 0 + 1;
  EXPECT_EQ(values(compile([](const Tensor& y) { return y * 2; })(x)), (Floats{22, 24}));
  EXPECT_EQ(lazy.markers, 0);
}

TEST_F(Streams, ReadsAndWritesFollowWrites) {
  const Tensor x = floats({1, 2}, device) * 10;
  on(other, [&] { x += 1; });
  x *= 2;
  EXPECT_EQ(on(other, [&] { return values(x); }), (Floats{22, 42}));
}

TEST_F(Streams, WritesFollowReads) {
  const Tensor x = floats({1, 2}, device);
  const Tensor copy = on(other, [&] { return x.clone(); });
  x += 10;
  EXPECT_EQ(values(x), (Floats{11, 12}));
  EXPECT_EQ(values(copy), (Floats{1, 2}));
}

TEST_F(Streams, MemoryWaitsForEveryStream) {
  Tensor x = floats({1, 2}, device);
  const Tensor copy = on(other, [&] { return x.clone(); });
  x = Tensor();
  EXPECT_EQ(values(floats({7, 8}, device)), (Floats{7, 8}));
  EXPECT_EQ(values(copy), (Floats{1, 2}));

  // And once they are done, it comes back.
  const int allocations = lazy.allocations;
  for (int round = 0; round < 20; ++round) {
    const Tensor large = empty({1 << 19}, float32, device);
    on(other, [&] { return values(large.slice(0, 0, 1).clone()); });
  }
  EXPECT_EQ(lazy.allocations, allocations + 1);
}

TEST_F(Streams, AReusedBlockWaitsForItsLastOwner) {
  const Tensor source = floats({1, 2}, device);
  const Tensor sevens = on(other, [&] { return floats({7, 7}, device); });
  const Tensor result = (source + 1) * 2;
  const Tensor reused = empty({2}, float32, device);
  on(other, [&] { return values(reused.copy_(sevens)); });
  EXPECT_EQ(values(result), (Floats{4, 6}));
  EXPECT_EQ(values(reused), (Floats{7, 7}));
}

TEST_F(Streams, ReadersOfSharedWeightsWaitOnlyForTheWriter) {
  const Tensor weights = floats({1, 2}, device) * 3;
  const std::vector<Stream> streams{Stream(device), Stream(device), Stream(device), other};
  in_threads(4, [&](int number) {
    const StreamScope scope(streams[static_cast<std::size_t>(number)]);
    Tensor total = zeros({2}, float32, device);
    for (int round = 0; round < 100; ++round) total = total + weights;
    EXPECT_EQ(values(total), (Floats{300, 600}));
  });
  EXPECT_EQ(lazy.markers, 1);
  EXPECT_LE(lazy.waits, 4);
}

TEST_F(Streams, WorkOutlivesItsStream) {
  Tensor x = floats({0}, device);
  for (int round = 0; round < 50; ++round) x = on(Stream(device), [&] { return x + 1; });
  EXPECT_EQ(x.item(), 50);
  EXPECT_LE(lazy.allocations, 2);
}

TEST_F(Streams, ReplaysAreOrderedAsEagerWorkIs) {
  const Tensor total = zeros({2}, float32, device);
  const auto accumulate = compile([&](const Tensor& x) { return (total += x - max(x)) * 1; });
  const Tensor x = floats({1, 3}, device);
  const Tensor first = on(other, [&] { return accumulate(x); });
  x *= 10;
  const Tensor second = accumulate(x);
  on(other, [&] { total *= 2; });
  EXPECT_EQ(values(total), (Floats{-44, 0}));
  EXPECT_EQ(values(first), (Floats{-2, 0}));
  EXPECT_EQ(on(other, [&] { return values(second); }), (Floats{-22, 0}));
}

TEST(Scopes, NestAndBelongToOneThread) {
  const Stream initial = current_stream(cpu);
  const Stream outer(cpu);
  {
    const StreamScope scope(outer);
    {
      const StreamScope inner{Stream(cpu)};
      EXPECT_NE(current_stream(cpu).state(), outer.state());
    }
    EXPECT_EQ(current_stream(cpu).state(), outer.state());
    in_threads(1, [&](int) { EXPECT_EQ(current_stream(cpu).state(), initial.state()); });
  }
  EXPECT_EQ(current_stream(cpu).state(), initial.state());
}

TEST(Events, MeasureOnOneDevice) {
  const Event start(current_stream(cpu));
  const Event end(current_stream(cpu));
  EXPECT_GE(end.seconds_since(start), 0);
  const Event elsewhere(current_stream(LazyDevice::make().device));
  EXPECT_FAILS(elsewhere.seconds_since(start), ArgumentError, "one device");
}

}  // namespace
}  // namespace tenslet::testing
