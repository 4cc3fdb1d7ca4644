// Which rows a command line selects, and what a benchmark runs. Nothing here depends on a time.
#include "benchmark.hpp"
#include "ops/support.hpp"

namespace tenslet::bench {
namespace {

using Names = std::vector<std::string>;

Row only(const std::string& pattern, Device device = "cuda", double scale = 1) {
  const std::vector<Row> rows =
      select_rows({.patterns = {pattern}, .device = device, .scale = scale});
  EXPECT_EQ(rows.size(), 1U);
  return rows.front();
}

Names ids(const Names& patterns, Device device = "cuda") {
  Names found;
  for (const Row& row : select_rows({.patterns = patterns, .device = device}))
    found.push_back(row.id);
  return found;
}

TEST(Rows, AreSelectedByIdPrefixOrGlob) {
  EXPECT_EQ(ids({"gemm-row"}), Names{"gemm-row"});
  EXPECT_EQ(ids({"gemm-ro", "gemm-row"}), (Names{"gemm-row", "gemm-rows"}));
  EXPECT_EQ(ids({"*-mma"}), (Names{"gemm-mma", "attention-mma", "attention-prefill-mma",
                                   "q4-16-mma", "step-8b-q4-mma"}));
  EXPECT_EQ(ids({}, "cpu"), ids({"cpu-"}));
  EXPECT_EQ(ids({}).size() + ids({}, "cpu").size() + ids({}, "webgpu").size(), ids({"*"}).size());
}

TEST(Rows, OfTheSweepAreTheSameHundredEachTime) {
  const std::vector<Row> rows = select_rows({.patterns = {"sweep"}, .device = "cuda"});
  ASSERT_EQ(rows.size(), 100U);
  EXPECT_EQ(only("sweep-37").sizes, rows[37].sizes);
  for (int axis = 0; axis < 3; ++axis) {
    EXPECT_TRUE(std::ranges::any_of(rows, [&](const Row& row) {
      return row.kind == Kind::linear && row.sizes[axis] % 2 == 1;
    }));
  }
}

TEST(Rows, KeepTheirTargetOnlyAtHome) {
  EXPECT_EQ(only("gemm-up").target, 1.05);
  EXPECT_FALSE(only("gemm-up", "cpu").target);
  EXPECT_FALSE(
      select_rows({.patterns = {"gemm-up"}, .device = "cuda", .dtype = float16})[0].target);
  EXPECT_EQ(only("cpu-gemm").device, Device("cpu"));
}

TEST(Rows, TakeOtherSizes) {
  EXPECT_EQ(only("gemm:900x1100x1000").sizes, (Dims{900, 1100, 1000}));
  EXPECT_EQ(only("gemm:1x2x3", "cpu").dtype, float32);
  EXPECT_EQ(only("attention-mma:2x8x1000x64").settings.path, KernelPath::mma);
  for (const char* pattern :
       {"gemm:", "gemm:1x2x", "gemm:1x0x3", "gemm:1x2x3y", "gemm:1x2x99999999999999999999"}) {
    EXPECT_REFUSED(only(pattern), "needs positive sizes");
  }
  EXPECT_REFUSED(only("gemm:1x2"), "needs 3 sizes");
  EXPECT_REFUSED(only("fft:1x2"), "must start with");
  EXPECT_REFUSED(only("fft"), "no row matches 'fft'");
}

TEST(Rows, ScaleWithoutChangingAlignmentOrModel) {
  EXPECT_EQ(only("gemm-vocab", "cuda", 1.1).sizes, (Dims{9008, 55281, 848}));
  EXPECT_EQ(only("gemm-row", "cuda", 0.001).sizes, (Dims{1, 8, 8}));
  EXPECT_EQ(only("encoder-bert-1", "cuda", 1.1).sizes, (Dims{12, 768, 12, 1, 144}));
  EXPECT_REFUSED(only("gemm-row", "cuda", 0), "the scale must be above 0");
}

TEST(Benchmarks, SampleInputsAndResultAlike) {
  const Benchmark benchmark(only("gemm-gelu:300x600x8", "cpu"));
  EXPECT_GT(benchmark.calls(), 1);
  EXPECT_EQ(benchmark.launches(), 1);
  EXPECT_EQ(benchmark.workload().flops, 2 * 300 * 600 * 8);
  const NamedTensors sample = benchmark.sample();
  const Tensor expected = gelu(linear(sample.at("x"), sample.at("weight"), sample.at("bias")));
  EXPECT_EQ(expected.shape(), (Shape{128, 510}));
  EXPECT_TRUE(is_close(sample.at("result"), expected, 0x1p-6F));
}

TEST(Benchmarks, StepAnOptimizerOnEveryTensor) {
  const Benchmark benchmark(only("train-rmsprop:2x8x100x16", "cpu"));
  EXPECT_LE(benchmark.launches(), 3);
  const NamedTensors sample = benchmark.sample();
  EXPECT_EQ(sample.at("steps").item<int>(), benchmark.calls());
  const Tensor moved = sample.at("result") - sample.at("weight");
  EXPECT_LT(max(moved * sample.at("gradient")).item(), 0);
}

}  // namespace
}  // namespace tenslet::bench
