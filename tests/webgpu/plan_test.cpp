// Plans for full-size problems, which need no device.
#include "backends/webgpu/plan/plan.hpp"

#include <gtest/gtest.h>

#include <tenslet/error.hpp>

#include "backends/webgpu/plan/bindings.hpp"
#include "base/shape.hpp"
#include "ir/quantized.hpp"
#include "ir/work.hpp"

namespace tenslet::webgpu {
namespace {

using ir::Problem;

constexpr std::int64_t vocabulary = 50'257;
constexpr Target baseline;
constexpr Target roomy{.buffer_bytes = 1LL << 40, .binding_bytes = 1LL << 31};

ir::Operand dense(const Shape& shape, DType dtype = float32) {
  return {dtype, shape, contiguous_strides(shape)};
}

ir::Operand strided(const Shape& shape, const Strides& strides, DType dtype = float32) {
  return {dtype, shape, strides};
}

ir::Map identity() { return {ir::Expr::identity(ir::Type::f32)}; }

Problem linear(std::int64_t m, std::int64_t n, std::int64_t k) {
  return {ir::Matmul{}, {dense({m, k}), strided({k, n}, {1, k})}, {dense({m, n})}};
}

Problem attention(std::int64_t queries, std::int64_t keys, std::int64_t dim) {
  const ir::Operand q = dense({2, 12, queries, dim});
  const ir::Operand k = dense({2, 12, keys, dim});
  return {ir::Attention{}, {q, k, k}, {q}};
}

Problem quantized_linear(std::int64_t m, std::int64_t n, std::int64_t k) {
  constexpr WeightFormat format = WeightFormat::q6_k;
  const ir::Operand b =
      dense({n / 16, k / 128, ir::quantized::layout_of(format).block_bytes()}, uint8);
  return {ir::QuantizedMatmul{.format = format}, {dense({m, k}), b}, {dense({m, n})}};
}

/// Packed sequences with 8 KV heads, which may each have 131,072 tokens.
Problem cached_attention(std::int64_t batch, std::int64_t tokens, std::int64_t group,
                         std::int64_t dim) {
  const ir::Operand q = dense({tokens, 8 * group, dim}, float16);
  const ir::Operand k = dense({tokens, 8, dim}, float16);
  const ir::Operand cache = dense({256, 8, 64, dim}, float16);
  return {ir::CachedAttention{},
          {q, k, k, dense({batch}, int32), dense({batch, 2048}, int32), cache, cache,
           dense({batch + 1}, int32)},
          {q, cache, cache}};
}

/// Each operand at the worst alignment, in a buffer of its own.
runtime::Launch launch_of(const Problem& problem) {
  runtime::Launch launch{.scalars = {0, 0}, .workspace = {.allocation = 1}};
  for (std::size_t at = 0; at < problem.inputs.size() + problem.outputs.size(); ++at) {
    launch.operands.push_back({.allocation = 2 + at, .offset = binding_alignment - 16});
  }
  return launch;
}

Plan checked_plan(const Problem& problem, const Target& target) {
  Plan plan = make_plan(problem, target);
  for (const Step& step : plan.steps) {
    EXPECT_LE(std::max(step.grid()[0], step.grid()[1]), max_grid_side) << step.name();
    EXPECT_LE(step.work(), target.max_dispatch_work()) << step.name();
    const Bindings bindings = bind_operands(step, launch_of(problem), 0);
    EXPECT_LE(std::ssize(bindings.ranges), target.storage_buffers) << step.name();
    for (const BufferRange& range : bindings.ranges) {
      EXPECT_LE(range.bytes, target.binding_bytes) << step.name();
      EXPECT_EQ(range.offset % binding_alignment, 0) << step.name();
    }
  }
  return plan;
}

TEST(Plans, EveryUseOfGpt2sEmbeddingIsCutToFit) {
  const ir::Operand table = dense({vocabulary, 768});
  const ir::Reduce sum{ir::Reduce::Kind::sum, 2, ir::Expr::identity(ir::Type::f32)};
  const Problem problems[] = {
      {ir::Gather{},
       {strided({1024, 768, vocabulary}, {0, 1, 768}), strided({1024, 768}, {1, 0}, int32)},
       {dense({1024, 768})}},
      linear(1, vocabulary, 768),
      linear(1024, vocabulary, 768),
      {ir::Matmul{}, {dense({1024, vocabulary}), table}, {dense({1024, 768})}},
      {identity(), {table}, {dense({vocabulary, 768}, bfloat16)}},
      {ir::Copy{}, {table}, {strided({vocabulary, 768}, {1, vocabulary})}},
      {sum, {table}, {dense({})}},
      {ir::Softmax{}, {dense({1024, vocabulary})}, {dense({1024, vocabulary})}},
      {ir::Norm{}, {table}, {table}}};
  for (const Problem& problem : problems) {
    const std::size_t steps = checked_plan(problem, baseline).steps.size();
    EXPECT_GT(steps, 1U);
    EXPECT_LT(steps, 20U);
  }
}

TEST(Plans, WhatCannotBeCutIsRefusedWithItsSizeAndTheLimit) {
  const ir::Operand row = dense({40'000'000});
  try {
    make_plan({ir::Softmax{}, {row}, {row}}, baseline);
    FAIL();
  } catch (const UnsupportedError& error) {
    EXPECT_STREQ(error.what(),
                 "softmax: 160000000 bytes of one operand are needed at once, but this WebGPU "
                 "device binds at most 134217728");
  }
  EXPECT_THROW(make_plan({identity(), {dense({1 << 27})}, {dense({1 << 27})}}, baseline),
               OutOfMemoryError);
}

TEST(Plans, LongGridsAreFolded) {
  const ir::Operand bytes = dense({5'000'000'000}, uint8);
  const Plan plan = checked_plan({ir::Copy{}, {bytes}, {bytes}}, roomy);
  std::int64_t threads = 0;
  for (const Step& step : plan.steps)
    threads += std::int64_t{step.grid()[0]} * step.grid()[1] * 256;
  EXPECT_GE(4 * threads, bytes.shape[0]);
  EXPECT_LT(4 * threads, bytes.shape[0] + bytes.shape[0] / 1000);
}

TEST(Plans, NoDispatchOutlastsAnIntegratedGpusWatchdog) {
  const ir::Operand image = dense({1, 128, 1024, 1024});
  const ir::Operand filters = dense({128, 128, 3, 3});
  const ir::Filtering same{.window = {.padding = {1, 1}}};
  const ir::Operand heads = dense({1, 8, 16'384, 64});
  const ir::Operand cache = strided({1, 1, 20'000'000, 64}, {0, 0, 0, 1});
  const Problem problems[] = {
      linear(8192, 8192, 8192),
      linear(128, 128, 4'000'000),
      attention(16'384, 16'384, 128),
      {ir::Attention{}, {dense({1, 1, 64, 64}), cache, cache}, {dense({1, 1, 64, 64})}},
      {ir::AttentionGradient{},
       {heads, heads, dense({1, 8, 16'384, 2}), heads, heads, heads},
       {heads, heads, heads}},
      {ir::Conv{same}, {image, filters}, {image}},
      {ir::ConvInputGradient{same}, {image, filters}, {image}},
      {ir::ConvWeightGradient{same}, {image, image}, {filters}}};
  for (const Problem& problem : problems) {
    const ir::Work work = ir::work_of(problem);
    SCOPED_TRACE(work.kind + " " + work.shapes);
    const Plan plan = make_plan(problem, roomy);
    double estimated = 0;
    for (const Step& step : plan.steps) {
      EXPECT_LE(step.work(), roomy.max_dispatch_work()) << step.name();
      estimated += step.work();
    }
    EXPECT_GE(estimated, work.flops);
    constexpr double slowest_flops_in_a_second = 50e9;
    EXPECT_GT(plan.steps.size(), work.flops / slowest_flops_in_a_second);
  }
}

TEST(Plans, ADiscreteGpuTakesALargeProductInOneDispatch) {
  Target discrete = roomy;
  discrete.compute_units = 128;
  discrete.workgroup_bytes = 48 << 10;
  EXPECT_EQ(checked_plan(linear(4096, 4096, 4096), discrete).steps.size(), 1U);
}

TEST(Plans, AWorkgroupThatWouldOutlastTheWatchdogIsRefused) {
  const ir::Pool whole_image{.size = {2048, 2048}};
  EXPECT_THROW(make_plan({whole_image,
                          {strided({1, 1024, 2048, 2048}, {0, 0, 2048, 1})},
                          {dense({1, 1024, 1, 1})}},
                         roomy),
               UnsupportedError);
}

TEST(Plans, EveryHeadSizeFitsTheStandardsWorkgroupMemory) {
  for (std::int64_t dim = 1; dim <= ir::Attention::max_dim; ++dim) {
    for (const std::int64_t queries : {1, 20, 512})
      checked_plan(attention(queries, 512, dim), baseline);
  }
}

TEST(Plans, ADecoderKeepsToTheStandardsLimits) {
  for (const std::int64_t tokens : {1, 7, 512}) {
    checked_plan(quantized_linear(tokens, 49'152, 4096), baseline);
    for (const std::int64_t dim : {1, 80, 256}) {
      for (const std::int64_t group : {1, 8, 9}) {
        checked_plan(cached_attention(4, tokens, group, dim), baseline);
      }
    }
  }
}

TEST(Plans, EachDispatchOfALongPrefillFillsADiscreteGpu) {
  Target discrete = roomy;
  discrete.compute_units = 128;
  const Plan plan = checked_plan(cached_attention(1, 2048, 4, 128), discrete);
  EXPECT_GT(plan.steps.size(), 20U);
  for (const Step& step : plan.steps) EXPECT_GE(step.grid()[0], 1024U) << step.name();
}

TEST(Plans, TheNumberOfTokensMakesNoNewShader) {
  const auto constants = [](const Problem& problem) {
    return make_plan(problem, roomy).steps.front().constants();
  };
  EXPECT_EQ(constants(linear(8192, 768, 768)), constants(linear(9001, 768, 768)));
  EXPECT_EQ(constants(attention(512, 512, 64)), constants(attention(333, 777, 64)));
  EXPECT_EQ(constants(quantized_linear(8192, 768, 768)),
            constants(quantized_linear(9001, 768, 768)));
}

TEST(Plans, FusionStaysWithinTheBindings) {
  Problem problem{identity(), std::vector(7, dense({4})), {dense({4})}};
  EXPECT_TRUE(supports(problem, baseline));
  problem.inputs.push_back(dense({4}));
  EXPECT_FALSE(supports(problem, baseline));
}

TEST(Binding, NoBufferIsBothReadOnlyAndWritable) {
  const Problem problem{identity(), {dense({64})}, {dense({64})}};
  const Step step = make_plan(problem, baseline).steps.front();
  const auto binding_layout = [&](runtime::Address input) {
    return bind_operands(step, {.operands = {input, {.allocation = 1}}}, 0).binding_layout;
  };
  EXPECT_EQ(binding_layout({.allocation = 2}), (BindingLayout{{0, 1}, {false, true}}));
  EXPECT_EQ(binding_layout({.allocation = 1, .offset = 256}),
            (BindingLayout{{0, 1}, {true, true}}));
  EXPECT_EQ(binding_layout({.allocation = 1}), (BindingLayout{{1, 1}, {true}}));
}

TEST(Binding, InputsInOneBufferShareABindingOnlyAtNeed) {
  ir::Expr sum;
  const ir::Value first = sum.input(0, ir::Type::f32);
  sum.results = {sum.apply(ir::Op::add, first, sum.input(1, ir::Type::f32))};
  const Problem problem{ir::Map{sum}, {dense({64}), dense({64})}, {dense({64})}};
  const Step ample = make_plan(problem, {.storage_buffers = 3}).steps.front();
  const Step scant = make_plan(problem, {.storage_buffers = 2}).steps.front();
  const auto bound = [](const Step& step, std::int64_t offset) {
    return bind_operands(step, {.operands = {{1, offset}, {1, 256}, {2, 0}}}, 0);
  };
  EXPECT_EQ(bound(ample, 1024).ranges.size(), 3);
  EXPECT_EQ(bound(scant, 256 + baseline.binding_bytes).ranges.size(), 3);
  const Bindings shared = bound(scant, 1024);
  EXPECT_EQ(shared.ranges, (std::vector<BufferRange>{{1, 256, 1024}, {2, 0, 256}}));
  EXPECT_EQ(shared.parameters[scant.accessors()[0].start_parameter], 192);
  EXPECT_EQ(shared.parameters[scant.accessors()[1].start_parameter], 0);
}

}  // namespace
}  // namespace tenslet::webgpu
