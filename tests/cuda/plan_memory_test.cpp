// The planners of the memory-bound kernels, and how tiles fit shared memory. These tests need
// neither a driver nor a compiler.
#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "backends/cuda/plan/plan.hpp"
#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/space.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

using ir::Op;
using Kind = ir::Reduce::Kind;
using Strings = std::vector<std::string>;

constexpr Target hopper{
    .architecture = 90, .multiprocessors = 132, .shared_bytes = 232448, .l2_bytes = 50 << 20};
constexpr Target turing{
    .architecture = 75, .multiprocessors = 40, .shared_bytes = 65536, .l2_bytes = 4 << 20};

ir::Operand dense(const Shape& shape, DType dtype = bfloat16) {
  return {.dtype = dtype, .shape = shape, .strides = contiguous_strides(shape)};
}

ir::Operand strided(const Shape& shape, const Strides& strides, DType dtype = bfloat16) {
  return {.dtype = dtype, .shape = shape, .strides = strides};
}

ir::Problem copy(const ir::Operand& from, const ir::Operand& to) {
  return {ir::Copy{}, {from}, {to}};
}

ir::Problem add_bias(std::int64_t rows, std::int64_t width) {
  ir::Expr sum = ir::Expr::identity(ir::Type::f32);
  sum.results = {sum.apply(Op::add, sum.results[0], sum.input(1, ir::Type::f32))};
  const ir::Operand x = dense({rows, width});
  return {ir::Map{sum}, {x, strided(x.shape, {0, 1})}, {x}};
}

ir::Problem lookup(std::int64_t tokens, std::int64_t width, std::int64_t entries = 30522) {
  return {
      ir::Gather{},
      {strided({tokens, width, entries}, {0, 1, width}), strided({tokens, width}, {1, 0}, int32)},
      {dense({tokens, width})}};
}

ir::Problem reduce(Kind kind, const ir::Operand& x) {
  return {ir::Reduce{kind, 1, ir::Expr::identity(ir::Type::f32)},
          {x},
          {dense(x.shape.slice(0, x.rank() - 1), kind == Kind::argmax ? int32 : x.dtype)}};
}

ir::Problem softmax(const ir::Operand& x) {
  return {ir::Softmax{}, {x}, {dense(x.shape, x.dtype)}};
}

ir::Problem layer_norm(std::int64_t rows, std::int64_t width) {
  const ir::Operand x = dense({rows, width});
  return {ir::Norm{.has_weight = true, .has_bias = true}, {x, dense({width}), dense({width})}, {x}};
}

Strings each_step(const ir::Problem& problem, const std::function<std::string(const Step&)>& get) {
  Strings strings;
  for (const Step& step : make_plan(problem, hopper).steps) strings.push_back(get(step));
  return strings;
}

Strings names(const ir::Problem& problem) { return each_step(problem, &Step::name); }
Strings sources(const ir::Problem& problem) { return each_step(problem, &Step::source); }

testing::AssertionResult has(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no " << part << " in\n" << text;
}

testing::AssertionResult has(const ir::Problem& problem, const std::string& part) {
  return has(sources(problem).front(), part);
}

TEST(PlanMap, UsesVectorsWhereAlignmentAllows) {
  EXPECT_TRUE(
      has(copy(dense({1001}), dense({1001})), "TypeList<Accessor<u16, Access::vector, 8>>>"));
  EXPECT_FALSE(has(add_bias(100, 768), "Access::strided"));
  EXPECT_TRUE(has(add_bias(100, 772), "Access::vector, 4>"));
  EXPECT_FALSE(has(add_bias(100, 771), "Access::vector"));

  ir::Operand shifted = dense({1000});
  shifted.alignment = 2;
  EXPECT_FALSE(has(copy(dense({1000}), shifted), "Access::vector"));
}

TEST(PlanMap, RepacksOddRowsWithWideStores) {
  const ir::Problem repack = copy(dense({100, 771}), strided({100, 771}, {776, 1}));
  EXPECT_TRUE(has(repack, "Access::strided, 8>>, TypeList<Accessor<u16, Access::vector, 8>"));
}

TEST(PlanMap, TransposesThroughSharedMemoryOnlyWhenItPays) {
  const ir::Operand columns = strided({300, 200}, {1, 300});
  EXPECT_EQ(names(copy(columns, dense({300, 200}))), Strings{"copy_transposing"});
  EXPECT_EQ(names(copy(dense({300, 200}), columns)), Strings{"copy_transposing"});
  EXPECT_EQ(sources(copy(columns, columns)), sources(copy(dense({60000}), dense({60000}))));
  EXPECT_EQ(names(copy(strided({3, 200}, {1, 3}), dense({3, 200}))), Strings{"copy"});
}

TEST(PlanMap, CopiesAllDtypesOfOneSizeWithOneKernel) {
  EXPECT_EQ(sources(copy(dense({9}, float32), dense({9}, float32))),
            sources(copy(dense({9}, int32), dense({9}, int32))));
}

TEST(PlanGather, MovesVectorsOnlyWhenTheyShareAnIndex) {
  EXPECT_TRUE(
      has(lookup(128, 384), "Accessor<u16, Access::vector, 8>, Accessor<i32, Access::broadcast"));
  EXPECT_FALSE(has(lookup(1, 385), "Access::vector"));

  ir::Problem scattered = lookup(128, 384);
  scattered.inputs[1] = dense({128, 384}, int32);
  EXPECT_FALSE(has(scattered, "Access::vector"));
}

TEST(PlanReduce, FollowsTheContiguousAxis) {
  EXPECT_EQ(names(reduce(Kind::sum, dense({4096, 512}))), Strings{"reduce_rows"});
  EXPECT_EQ(names(reduce(Kind::sum, strided({4096, 64}, {1, 4096}))), Strings{"reduce_columns"});
}

TEST(PlanReduce, SplitsFewLongRowsAcrossTheDevice) {
  for (const Kind kind : {Kind::sum, Kind::argmax}) {
    const Plan plan = make_plan(reduce(kind, dense({2, 1 << 24})), hopper);
    ASSERT_EQ(plan.steps.size(), 2U);
    const std::int64_t partials = plan.steps[0].grid[0] * plan.steps[0].grid[1];
    EXPECT_GE(partials, 4 * hopper.multiprocessors);
    EXPECT_GE(plan.workspace_bytes, partials * (kind == Kind::argmax ? 8 : 4));
  }
}

TEST(PlanReduce, SplitsVeryLongRowsEvenWhenTheDeviceIsFull) {
  const Plan plan = make_plan(reduce(Kind::sum, strided({4096, 1 << 30}, {0, 0})), hopper);
  EXPECT_GT(plan.steps.front().grid[1], 1);
}

TEST(PlanReduce, WritesTheSumOfNothing) {
  EXPECT_EQ(make_plan(reduce(Kind::sum, dense({5, 0})), hopper).steps.at(0).grid[0], 1);
}

TEST(PlanRows, ChoosesByLengthAndLayout) {
  EXPECT_EQ(names(softmax(dense({100, 16384}))), Strings{"softmax_registers"});
  EXPECT_EQ(names(softmax(dense({100, 16392}))), Strings{"softmax_long"});
  EXPECT_EQ(names(softmax(dense({100, 4097}))), Strings{"softmax_long"});
  EXPECT_EQ(names(softmax(strided({100, 50257}, {50264, 1}))), Strings{"softmax_long"});
  EXPECT_EQ(names(softmax(dense({1, 1 << 20}))).front(), "reduce_rows");
  EXPECT_EQ(names(softmax(strided({100, 16}, {1, 100}))), Strings{"softmax_registers"});
  EXPECT_EQ(names(softmax(strided({100, 17}, {1, 100}))),
            (Strings{"reduce_columns", "reduce_columns", "map_transposing"}));
  EXPECT_EQ(names(layer_norm(100, 16384)), Strings{"norm_registers"});
  EXPECT_EQ(names(layer_norm(100, 16392)).back(), "map");
}

TEST(PlanRows, LeavesRoomForTwoLongRowsOnAMultiprocessor) {
  const ir::Problem problem = softmax(dense({8192, 50257}));
  EXPECT_GE(make_plan(problem, hopper).steps.at(0).shared_bytes, 2 * 50257 + 14);
  for (const Target& target : {hopper, turing}) {
    const Plan plan = make_plan(softmax(dense({8192, 200001})), target);
    EXPECT_LT(2 * plan.steps.at(0).shared_bytes, target.shared_bytes);
  }
}

TEST(PlanMemory, SourceDoesNotDependOnTheNumberOfTokens) {
  for (const std::int64_t tokens : {2, 7, 129, 70001}) {
    SCOPED_TRACE(tokens);
    EXPECT_EQ(sources(add_bias(tokens, 384)), sources(add_bias(128, 384)));
    EXPECT_EQ(sources(lookup(tokens, 384)), sources(lookup(128, 384)));
    EXPECT_EQ(sources(layer_norm(tokens, 384)), sources(layer_norm(128, 384)));
    EXPECT_EQ(sources(reduce(Kind::mean, dense({tokens, 384}))),
              sources(reduce(Kind::sum, dense({128, 384}))));
  }
  EXPECT_EQ(sources(softmax(dense({3, 520}))), sources(softmax(dense({900, 1024}))));
  EXPECT_EQ(sources(softmax(dense({3, 30522}))), sources(softmax(dense({900, 50257}))));
}

TEST(PlanMemory, WidensIndicesOnlyPastTwoBillion) {
  constexpr std::int64_t limit = std::int64_t{1} << 31;
  EXPECT_TRUE(has(copy(dense({limit - 1}), dense({limit - 1})), "Operands<u32"));
  EXPECT_TRUE(has(copy(dense({limit}), dense({limit})), "Operands<u64"));
  EXPECT_TRUE(has(copy(strided({2}, {limit}), dense({2})), "Operands<u64"));
  EXPECT_TRUE(has(lookup(4, 1024, limit / 512), "Operands<u64"));
}

TEST(PlanMemory, GridsStayWithinTheDevicesLimits) {
  constexpr std::int64_t huge = std::int64_t{1} << 42;
  for (const ir::Problem& problem :
       {add_bias(huge, 3), lookup(huge, 8), layer_norm(huge, 768), softmax(dense({huge, 4099})),
        softmax(dense({1, huge})), copy(strided({huge, 16}, {1, huge}), dense({huge, 16})),
        reduce(Kind::max, dense({huge, 100})), reduce(Kind::sum, dense({3, huge})),
        reduce(Kind::sum, strided({70001, huge}, {1, 70001}))}) {
    for (const Step& step : make_plan(problem, hopper).steps) {
      SCOPED_TRACE(step.definitions);
      EXPECT_LT(step.grid[0], std::int64_t{1} << 31);
      EXPECT_LE(step.grid[1], 65535);
      EXPECT_LE(step.grid[2], 65535);
      EXPECT_GE(step.grid[0] * step.grid[1] * step.grid[2], 1);
      EXPECT_LE(step.threads, 1024);
    }
  }
  const auto grid = grid_of(huge + 1);
  EXPECT_GT(grid[0] * grid[2], huge);
}

/// Every candidate, which must have room for as many blocks as it was compiled for.
int count_fitting_tiles(const ir::Problem& problem, int shared_kibibytes) {
  const Target card{
      .architecture = 86, .multiprocessors = 82, .shared_bytes = shared_kibibytes << 10};
  const int choices = make_plan(problem, card).choices;
  for (int choice = 0; choice < choices; ++choice) {
    const Step step = make_plan(problem, card, choice).steps.back();
    // The system keeps 1 KiB for each block.
    EXPECT_LE(step.resident_blocks * (step.shared_bytes + 1024), card.shared_bytes + 1024)
        << step.name;
  }
  return choices;
}

TEST(SmallSharedMemory, KeepsEveryMmaTile) {
  const ir::Operand x = dense({4096, 4096});
  const ir::Operand image = dense({8, 64, 56, 56});
  const ir::Conv padded{{.window = {.padding = {1, 1}}}};
  for (const int kibibytes : {99, 163, 227}) {
    EXPECT_EQ(count_fitting_tiles({ir::Matmul{}, {x, x}, {x}}, kibibytes), 7);
    EXPECT_EQ(count_fitting_tiles({padded, {image, dense({64, 64, 3, 3})}, {image}}, kibibytes), 4);
  }
}

TEST(SmallSharedMemory, LeavesRoomForAStemsBlocks) {
  const ir::Problem stem{ir::Conv{{.window = {.stride = {2, 2}}}},
                         {dense({8, 3, 75, 75}), dense({64, 3, 11, 7})},
                         {strided({8, 64, 33, 35}, {33L * 35 * 64, 1, 35L * 64, 64})}};
  EXPECT_EQ(count_fitting_tiles(stem, 99), 1);
}

TEST(SmallSharedMemory, KeepsTheWidestTileOfAttentionsGradients) {
  const ir::Operand x = dense({4, 8, 1024, 192});
  const ir::Problem gradient{
      ir::AttentionGradient{}, {x, x, dense({4, 8, 1024, 2}, float32), x, x, x}, {x, x, x}};
  const Target card{.architecture = 86, .multiprocessors = 82, .shared_bytes = 99 << 10};
  EXPECT_EQ(make_plan(gradient, card).choices, 3);
}

TEST(Space, DivisorsAreExactUpToTheLargestIndex) {
  constexpr std::uint32_t largest = 0x7fffffff;
  const View view{dense({1}), {}};
  const Space space({}, {&view, 1}, {});
  for (const std::uint32_t divisor : {1U, 2U, 3U, 7U, 768U, 50257U, (1U << 30) + 1, largest}) {
    Step step;
    space.add_divisor(step, divisor);
    std::array<std::uint32_t, 3> fields{};
    ASSERT_EQ(step.parameters.size(), sizeof(fields));
    std::memcpy(fields.data(), step.parameters.bytes().data(), sizeof(fields));
    const auto [value, multiplier, shift] = fields;
    const std::uint32_t multiple = largest / divisor * divisor;
    for (const std::uint32_t x : {0U, divisor - 1, divisor, multiple - 1, multiple, largest}) {
      const auto high = static_cast<std::uint32_t>(std::uint64_t{x} * multiplier >> 32);
      EXPECT_EQ((high + x) >> shift, x / value) << x << " / " << divisor;
    }
  }
}

TEST(PrintExpr, IsFastOnlyWhereAValueBecomesAHalf) {
  ir::Expr expr;
  const ir::Value x = expr.input(0, ir::Type::f32);
  const ir::Value gelu = expr.apply(Op::gelu_erf, x);
  const auto is_fast = [&](const std::vector<ir::Value>& results,
                           const std::vector<DType>& dtypes) {
    expr.results = results;
    std::vector<View> outputs;
    outputs.reserve(dtypes.size());
    for (const DType dtype : dtypes) outputs.push_back({dense({1}, dtype), {}});
    return static_cast<bool>(has(print_expr("Body", expr, outputs), "fast_gelu_erf"));
  };
  EXPECT_TRUE(is_fast({gelu}, {float16}));
  EXPECT_TRUE(is_fast({expr.apply(Op::multiply, gelu, x)}, {bfloat16}));
  EXPECT_TRUE(is_fast({expr.apply(Op::round_bf16, gelu)}, {float32}));
  EXPECT_FALSE(is_fast({gelu}, {float32}));
  EXPECT_FALSE(is_fast({gelu, gelu}, {float16, float32}));
  EXPECT_FALSE(is_fast({expr.apply(Op::subtract, gelu, x)}, {bfloat16}));
}

TEST(Supports, LimitsTheOperandsOfAFusion) {
  ir::Problem map = add_bias(4, 8);
  map.inputs.resize(11, dense({4, 8}));
  EXPECT_TRUE(supports(map, hopper));
  map.outputs.push_back(dense({4, 8}));
  EXPECT_FALSE(supports(map, hopper));

  const auto fits_epilogue = [](std::size_t inputs, std::size_t outputs) {
    const ir::Operand x = dense({64, 64});
    ir::Matmul matmul;
    matmul.epilogue.input(static_cast<int>(inputs), ir::Type::f32);
    return supports({matmul, std::vector(2 + inputs, x), std::vector(outputs, x)}, hopper);
  };
  EXPECT_TRUE(fits_epilogue(5, 2));
  EXPECT_FALSE(fits_epilogue(6, 1));
  EXPECT_FALSE(fits_epilogue(0, 3));
}

}  // namespace
}  // namespace tenslet::cuda
