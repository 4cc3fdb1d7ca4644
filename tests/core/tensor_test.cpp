#include <array>
#include <limits>

#include "core/lazy_backend.hpp"
#include "core/support.hpp"

namespace tenslet::testing {
namespace {

constexpr std::int64_t huge = std::numeric_limits<std::int64_t>::max();

TEST(Views, ShowTheRightElements) {
  const Tensor x = counting({2, 3});
  EXPECT_EQ(values(x.T()), (Floats{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(values(x.transpose(-1, 0)), values(x.permute({1, 0})));
  EXPECT_EQ(values(x.slice(1, 0, 9, 2)), (Floats{0, 2, 3, 5}));
  EXPECT_EQ(values(x.slice(1, -2, -1)), (Floats{1, 4}));
  EXPECT_EQ(values(x.slice(1, -huge - 1, huge, huge)), (Floats{0, 3}));
  EXPECT_EQ(x.slice(0, 5).shape(), (Shape{0, 3}));
  EXPECT_EQ(values(x.select(0, -1)), (Floats{3, 4, 5}));
  EXPECT_EQ(x.unsqueeze(-1).unsqueeze(0).squeeze(3).shape(), (Shape{1, 2, 3}));
  EXPECT_EQ(values(x.slice(1, 2).expand({1, -1, 2})), (Floats{2, 2, 5, 5}));
  EXPECT_EQ(values(x.select(0, 1).as_strided({2, 2}, {1, 2}, -2)), (Floats{1, 3, 2, 4}));
}

TEST(Views, ShareElementsAndLaunchNothing) {
  const Tensor x = counting({4, 6});
  Tensor view;
  EXPECT_EQ(launches_of([&] { view = x.slice(1, 0, 4).reshape({2, 2, -1, 2}).T(); }), 0);
  view.select(0, 1).copy_(floats({-1}));
  EXPECT_EQ(values(x.select(0, 3)), (Floats{18, -1, 20, -1, 22, 23}));
}

TEST(Views, ReshapeCopiesOnlyWhenItMust) {
  const Tensor x = counting({2, 3});
  Tensor flat;
  EXPECT_EQ(launches_of([&] { flat = x.T().reshape({-1}); }), 1);
  EXPECT_EQ(values(flat), values(x.T()));
  EXPECT_EQ(launches_of([&] { x.contiguous().to(float32).to(cpu); }), 0);
  EXPECT_EQ(empty({2, 0}, float32, cpu).reshape({-1, 7}).shape(), (Shape{0, 7}));
}

TEST(Views, RefuseBadArguments) {
  const Tensor x = counting({2, 3});
  EXPECT_FAILS(x.transpose(0, 2), ArgumentError, "transpose: axis 2");
  EXPECT_FAILS(x.permute({0, -2}), ArgumentError, "twice");
  EXPECT_FAILS(x.permute({0}), ArgumentError, "permute");
  EXPECT_FAILS(x.slice(0, 0, 2, 0), ArgumentError, "step");
  EXPECT_FAILS(x.select(0, 2), ArgumentError, "index 2");
  EXPECT_FAILS(x.squeeze(0), ArgumentError, "size 1");
  EXPECT_FAILS(x.expand({4, 3}), ArgumentError, "cannot broadcast [2, 3] to [4, 3]");
  EXPECT_FAILS(x.expand({-1, 2, 3}), ArgumentError, "negative");
  EXPECT_FAILS(x.reshape({4, -1}), ArgumentError, "cannot hold");
  EXPECT_FAILS(x.reshape({-1, -1}), ArgumentError, "only one");
  EXPECT_FAILS(x.slice(0, 2).reshape({0, -1}), ArgumentError, "any size");
  EXPECT_FAILS(x.as_strided({7}, {1}), ArgumentError, "leaves the storage");
  EXPECT_FAILS(x.as_strided({1}, {1}, -1), ArgumentError, "leaves the storage");
  EXPECT_FAILS(x.as_strided({2}, {-1}, 1), ArgumentError, "negative");
  EXPECT_FAILS(x.item(), ArgumentError, "one element");
  EXPECT_FAILS(empty(Shape::filled(max_rank, 1), float32, cpu).unsqueeze(0), ArgumentError, "axes");
  EXPECT_FAILS(Tensor().shape(), ArgumentError, "not defined");
}

TEST(Sizes, NeverOverflow) {
  const Tensor x = counting({2, 3});
  constexpr std::int64_t large = std::int64_t{1} << 32;
  EXPECT_FAILS(empty({large, large}, float32, cpu), ArgumentError, "too many");
  EXPECT_FAILS(empty({0, large, large}, float32, cpu), ArgumentError, "too many");
  EXPECT_FAILS(empty({large, 1 << 27}, float64, cpu), ArgumentError, "too many bytes");
  EXPECT_FAILS(empty({large, 1 << 20}, float32, cpu), OutOfMemoryError, "out of memory on cpu");
  EXPECT_FAILS(x.expand({large, large, 2, 3}), ArgumentError, "too many");
  EXPECT_FAILS(x.reshape({huge, huge, 6}), ArgumentError, "too many");
  EXPECT_FAILS(x.as_strided({5}, {huge / 2 + 1}), ArgumentError, "too many bytes");
  EXPECT_FAILS(x.as_strided({1}, {1}, huge), ArgumentError, "leaves the storage");
  EXPECT_FAILS(tensor(Floats{1, 2}, Shape{3}, cpu), ArgumentError, "takes 12 bytes, but got 8");
  std::array<std::byte, 5> few{};
  EXPECT_FAILS(x.read(few), ArgumentError, "takes 24 bytes, but got 5");
}

TEST(Casts, RoundSaturateAndWrap) {
  const Tensor x = floats({1.9F, -1.9F, 3e9F, -3e9F, std::nanf(""), 0});
  EXPECT_EQ(x.to_vector<int>(), (std::vector{1, -1, INT32_MAX, INT32_MIN, 0, 0}));
  EXPECT_EQ(x.to_vector<bool>(), (std::vector{true, true, true, true, true, false}));
  EXPECT_EQ(x.to_vector<std::int8_t>(), (std::vector<std::int8_t>{1, -1, 127, -128, 0, 0}));
  EXPECT_EQ(values(floats({257, 259}).to(bfloat16)), (Floats{256, 260}));
  EXPECT_EQ(values(floats({2049, 2051}).to(float16)), (Floats{2048, 2052}));
  EXPECT_EQ(tensor(std::vector{258}, {}, cpu).item<std::uint8_t>(), 2);
  EXPECT_EQ(values(tensor(std::vector{true, false}, {}, cpu).to(float16)), (Floats{1, 0}));
  EXPECT_EQ(values(floats({17, 19, -1e6}).to(float8_e4m3)), (Floats{16, 20, -448}));
}

TEST(Copies, KeepEveryBitOfAHalf) {
  const std::vector<std::uint16_t> bits{0x7C01, 0xFF81, 0x7FFF, 0x0001};
  for (const DType dtype : {float16, bfloat16}) {
    const Tensor x = from_bytes(std::as_bytes(std::span(bits)), {2, 2}, dtype, cpu);
    const auto shuffle = [](const Tensor& y) { return y.T().contiguous().T().contiguous(); };
    for (const Tensor& copy : {shuffle(x), compile(shuffle)(x)}) {
      std::vector<std::uint16_t> back(bits.size());
      copy.read(std::as_writable_bytes(std::span(back)));
      EXPECT_EQ(back, bits);
    }
  }
}

TEST(Copies, KeepADenseLayout) {
  const Tensor x = counting({2, 3, 4}).permute({2, 0, 1});
  EXPECT_EQ(x.clone().strides(), x.strides());
  EXPECT_EQ(x.to(float16).strides(), x.strides());
  EXPECT_TRUE(x.slice(0, 1).clone().is_contiguous());
}

TEST(Copies, MayOverlapTheirSource) {
  const Tensor x = counting({5});
  x.slice(0, 1).copy_(x.slice(0, 0, 4));
  EXPECT_EQ(values(x), (Floats{0, 0, 1, 2, 3}));

  const Tensor square = counting({2, 2});
  square += square.T();
  EXPECT_EQ(values(square), (Floats{0, 3, 3, 6}));
  square -= square.select(0, 0);
  EXPECT_EQ(values(square), (Floats{0, 0, 3, 3}));

  EXPECT_FAILS(x.expand({2, 5}).copy_(x), ArgumentError, "share addresses");
  EXPECT_FAILS(x.copy_(square), ArgumentError, "copy_: cannot broadcast");
}

TEST(Copies, NeedNoTemporaryWhereNothingIsShared) {
  const Tensor x = counting({6});
  EXPECT_EQ(launches_of([&] { x += x; }), 1);
  EXPECT_EQ(launches_of([&] { x.slice(0, 0, 6, 2).copy_(x.slice(0, 1, 6, 2)); }), 1);
  EXPECT_EQ(values(x), (Floats{2, 2, 6, 6, 10, 10}));
}

TEST(Transfers, CostOneUploadOrDownload) {
  const Device device = LazyDevice::make().device;
  const Tensor x = counting({2, 3}).T().to(device);
  EXPECT_EQ(x.to(bfloat16).T().to_vector<double>(), (std::vector<double>{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(stats(device).uploads, 1);
  EXPECT_EQ(stats(device).downloads, 1);

  x.copy_(tensor(std::vector{7, 8}, {}, cpu));
  EXPECT_EQ(values(x), (Floats{7, 8, 7, 8, 7, 8}));
  EXPECT_FAILS(x + counting({3, 2}), ArgumentError, "one device");
  EXPECT_TRUE(values(empty({0, 3}, float32, cpu).to(device)).empty());
}

TEST(Tensors, SetDataMovesCopiesOfTheHandleButNotViews) {
  const Tensor x = counting({2});
  const std::vector copies{x};
  const Tensor view = x.T();
  x.set_data(floats({7, 8, 9}));
  EXPECT_EQ(values(copies[0]), (Floats{7, 8, 9}));
  EXPECT_EQ(values(view), (Floats{0, 1}));
}

TEST(Printing, AlignsValuesAndShortensLongAxes) {
  EXPECT_EQ(to_string(counting({2, 2}) * -1.5 + 1),
            "float32 [2, 2] on cpu\n[[   1, -0.5],\n [  -2, -3.5]]");
  EXPECT_EQ(to_string(counting({2, 100}).to(int64)),
            "int64 [2, 100] on cpu\n"
            "[[  0,   1,   2, ...,  97,  98,  99],\n [100, 101, 102, ..., 197, 198, 199]]");
  EXPECT_EQ(to_string(floats({1}).to(bool_).expand({std::int64_t{1} << 40})),
            "bool [1099511627776] on cpu\n[true, true, true, ..., true, true, true]");
  EXPECT_EQ(to_string(sum(counting({3}))), "float32 [] on cpu\n3");
  EXPECT_EQ(to_string(empty({2, 0}, int32, cpu)), "int32 [2, 0] on cpu\n[]");
  const std::array<std::uint8_t, 4> bytes{0x7E, 0xD8, 0x7F, 0x80};
  EXPECT_EQ(to_string(from_bytes(std::as_bytes(std::span(bytes)), {4}, float8_e4m3, cpu)),
            "float8_e4m3 [4] on cpu\n[448, -16, nan,  -0]");
}

}  // namespace
}  // namespace tenslet::testing
