#include <filesystem>
#include <fstream>
#include <iterator>

#include <tenslet/profile.hpp>

#include "core/support.hpp"

namespace tenslet::testing {
namespace {

using ::testing::IsSubstring;

TEST(Profile, ListsAPlansKernelsWithTheirWork) {
  const Tensor x = wave({16, 32});
  const Tensor weight = wave({48, 32}, 1);
  const auto run = compile([&](const Tensor& in) { return softmax(gelu(linear(in, weight))); });
  const Profile found = profile([&] { run(x); });

  ASSERT_EQ(found.kernels.size(), 2);
  const KernelProfile& product = found.kernels[0];
  EXPECT_PRED_FORMAT2(IsSubstring, product.name + " (" + product.operations + ")", run.dump(x));
  EXPECT_EQ(product.kind, "matmul");
  EXPECT_EQ(product.shapes, "float32 [16, 32] [32, 48] -> [16, 48]");
  EXPECT_EQ(product.flops, 2 * 16 * 48 * 32);
  EXPECT_EQ(product.bytes, 4 * (16 * 32 + 48 * 32 + 16 * 48));
  EXPECT_EQ(found.kernels[1].kind, "softmax");
  EXPECT_EQ(found.kernels[1].flops, 0);
  EXPECT_GT(product.seconds, 0);
  EXPECT_GT(found.seconds, 0);
}

TEST(Profile, CountsOnlyTheWorkThatAProblemAsksFor) {
  const Tensor q = wave({2, 3, 4, 8});
  const Tensor k = wave({2, 3, 6, 8});
  const Tensor table = wave({1000, 8});
  const Tensor ids = tensor(std::vector<std::int32_t>{1, 2, 3}, {}, cpu);
  const Tensor image = wave({2, 4, 5, 5});
  const Tensor filters = wave({6, 2, 3, 3});
  const auto only = [](const auto& function) {
    const Profile found = profile(function, {.repeats = 1});
    EXPECT_EQ(found.kernels.size(), 1);
    return found.kernels.at(0);
  };
  const auto attend = [&](Causal causal) {
    return only([&] { attention(q, k, k, {.causal = causal}); }).flops / (2 * 3 * 4 * 8);
  };
  EXPECT_EQ(attend(Causal::none), 4 * 6);
  EXPECT_EQ(attend(Causal::top_left), 1 + 2 + 3 + 4);
  EXPECT_EQ(attend(Causal::bottom_right), 3 + 4 + 5 + 6);
  EXPECT_EQ(only([&] { embedding(ids, table); }).bytes, 4 * (3 + 2 * 3 * 8));
  EXPECT_EQ(only([&] { conv2d(image, filters, {}, {.groups = 2}); }).flops,
            2 * (2 * 6 * 3 * 3) * (2 * 3 * 3));
}

TEST(Profile, IsAsManyOrdinaryCallsAsItSays) {
  Tensor state = floats({0, 10});
  const auto step = compile([&] { state += 1; });
  const Profile found = profile(
      [&] {
        step();
        state += 2;
      },
      {.repeats = 3});
  EXPECT_EQ(found.calls, 7);
  EXPECT_EQ(found.kernels.size(), 2);
  step();
  EXPECT_EQ(values(state), Floats({22, 32}));
}

TEST(Profile, FollowsArgumentsThatMoveAndAFirstCallThatDiffers) {
  const auto twice = compile([](const Tensor& x) { return x * 2; });
  std::vector<Tensor> powers;
  const Profile found = profile(
      [&] { powers.push_back(twice(powers.empty() ? ones({3}, float32, cpu) : powers.back())); },
      {.repeats = 2});
  EXPECT_EQ(found.kernels.size(), 1);
  EXPECT_EQ(values(powers.back()), Floats(3, 32));
}

TEST(Profile, RefusesWhatItCannotMeasure) {
  const Tensor x = wave({4});
  const auto work = [&] { exp(x); };
  std::int64_t size = 0;
  EXPECT_FAILS(profile(work, {.repeats = 0}), ArgumentError, "repeats");
  EXPECT_FAILS(profile([&] { profile(work); }), UnsupportedError, "another profile");
  EXPECT_FAILS(compile([&] { profile(work); })(), UnsupportedError, "compiled function");
  EXPECT_FAILS(profile([&] { ones({++size}, float32, cpu); }), UnsupportedError, "same kernels");
  EXPECT_EQ(size, 21);
  EXPECT_EQ(profile(work).kernels.size(), 1);
  EXPECT_EQ(profile([] {}).kernels.size(), 0);
}

Profile example() {
  const KernelProfile product{.name = "gemm + finish",
                              .operations = "linear",
                              .kind = "matmul",
                              .shapes = "[\"2\"]",
                              .seconds = 4e-6,
                              .flops = 2e9,
                              .bytes = 4e3,
                              .parts = {{"gemm", 3e-6}, {"finish", 1e-6}}};
  const KernelProfile norm{.name = "rows",
                           .operations = "layer_norm",
                           .kind = "norm",
                           .shapes = "[3]",
                           .seconds = 2e-6,
                           .bytes = 6e6};
  return {.kernels = {norm, product, product}, .seconds = 9e-6};
}

TEST(Profile, ReportsByKernelAndByKind) {
  EXPECT_EQ(example().report(),
            R"(A call takes 9.0 us. Timed one by one, its 3 kernels take 10.0 us.

 share         us count    us each  TFLOP/s    GB/s  kernel (operations) shapes
 80.0%        8.0     2       4.00      500     1.0  gemm + finish (linear) ["2"]
                              3.00                     gemm
                              1.00                     finish
 20.0%        2.0     1       2.00        -  3000.0  rows (layer_norm) [3]

 share         us count    us each  TFLOP/s    GB/s  kind
 80.0%        8.0     2       4.00      500     1.0  matmul
 20.0%        2.0     1       2.00        -  3000.0  norm
)");
}

TEST(Profile, SavesATraceWithPartsInsideTheirKernels) {
  const auto path = std::filesystem::path(::testing::TempDir()) / "tenslet_profile_trace.json";
  example().save_trace(path);
  std::ifstream file(path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  std::filesystem::remove(path);
  EXPECT_PRED_FORMAT2(IsSubstring, R"("gemm + finish","cat":"matmul","ph":"X","ts":6.0,"dur":4.0)",
                      text);
  EXPECT_PRED_FORMAT2(IsSubstring, R"("finish","cat":"matmul","ph":"X","ts":9.0,"dur":1.0)", text);
  EXPECT_PRED_FORMAT2(IsSubstring, R"("shapes":"[\"2\"]")", text);
  EXPECT_THROW(example().save_trace(path / "absent" / "trace.json"), FileError);
}

}  // namespace
}  // namespace tenslet::testing
