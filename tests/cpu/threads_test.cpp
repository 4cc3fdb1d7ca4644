// The number of threads changes how work is cut up, and must change no bit of any result.
#include <algorithm>

#include "cpu/rig.hpp"

namespace tenslet::cpu {
namespace {

using ir::Op;
using ir::Type;

class Threads : public EachTarget {
 protected:
  /// The outputs are dense and of 32 bits.
  static void expect_same_bits(const ir::Problem& problem, const std::vector<Word>& scalars = {}) {
    constexpr Word unwritten = 0xFFFFFFFF;
    std::vector<Memory> inputs;
    for (const ir::Operand& input : problem.inputs) {
      inputs.push_back(random_memory(input, inputs.size()));
    }
    std::vector<Memory> first;
    for (const int threads : {1, 2, 5, 16}) {
      std::vector<Memory> outputs;
      for (const ir::Operand& output : problem.outputs) {
        outputs.emplace_back(output.extent_bytes() / sizeof(Word), unwritten);
      }
      std::vector<Memory*> operands;
      for (Memory& input : inputs) operands.push_back(&input);
      for (Memory& output : outputs) operands.push_back(&output);
      launch(simd(), threads, problem, operands, scalars);
      if (threads == 1) {
        for (const Memory& output : outputs) EXPECT_EQ(std::ranges::count(output, unwritten), 0);
        first = outputs;
      }
      EXPECT_TRUE(outputs == first)
          << threads << " threads on " << to_string(problem.inputs[0].shape);
    }
  }
};

TEST_P(Threads, Map) {
  ir::Expr body;
  const ir::Value key = body.constant(7);
  const ir::Value noise = body.emit({Op::random, Type::f32, {key, key, key}});
  body.results = {body.apply(Op::add, body.apply(Op::sin, body.input(0, Type::f32)), noise)};
  expect_same_bits({ir::Map{body}, {transposed({301, 403})}, {dense({301, 403})}});
}

TEST_P(Threads, Reduce) {
  using enum ir::Reduce::Kind;
  for (const ir::Reduce::Kind kind : {sum, argmax}) {
    const ir::Reduce reduce{kind, 1, ir::Expr::identity(Type::f32)};
    const DType dtype = kind == sum ? float32 : int32;
    expect_same_bits({reduce, {dense({300001})}, {dense({}, dtype)}});
    expect_same_bits({reduce, {dense({500, 300})}, {dense({500}, dtype)}});
    expect_same_bits({reduce, {transposed({50, 5003})}, {dense({50}, dtype)}});
  }
}

TEST_P(Threads, Matmul) {
  ir::Expr epilogue;
  const ir::Value sum =
      epilogue.apply(Op::add, epilogue.input(0, Type::f32), epilogue.input(1, Type::f32));
  epilogue.results = {epilogue.apply(Op::gelu_erf, sum)};
  // Shared and private packing, one and several slices of the depth, few rows and few columns.
  for (const Shape& sizes : {Shape{1, 601, 101, 70},
                             {3, 300, 50, 401},
                             {1, 40, 333, 801},
                             {40, 17, 33, 65},
                             {1, 3, 70, 4200},
                             {1, 900, 2, 100}}) {
    const Shape product = sizes.slice(0, 3);
    const ir::Operand a = dense({sizes[0], sizes[1], sizes[3]});
    const ir::Operand b = transposed({sizes[0], sizes[3], sizes[2]});
    const ir::Operand bias{float32, product, {0, 0, 1}};
    expect_same_bits({ir::Matmul{epilogue}, {a, b, bias}, {dense(product)}});
  }
}

TEST_P(Threads, SoftmaxAndNorm) {
  const Shape shape{203, 517};
  expect_same_bits({ir::Softmax{}, {transposed(shape)}, {dense(shape)}});
  expect_same_bits({ir::Norm{.has_residual = true, .has_weight = true},
                    {dense(shape), dense(shape, bfloat16), dense({517}, float16)},
                    {dense(shape)}},
                   {ir::word(1e-5F)});
}

TEST_P(Threads, Attention) {
  const ir::Operand queries = dense({1, 4, 211, 24});
  const ir::Operand keys = dense({1, 2, 300, 24});
  const ir::Operand mask{bool_, {1, 4, 211, 300}, {0, 0, 300, 1}};
  expect_same_bits(
      {ir::Attention{.causal = true, .diagonal = 89}, {queries, keys, keys, mask}, {queries}},
      {ir::word(0.7F)});
}

TEST_P(Threads, AttentionInBfloat16) {
  const ir::Operand queries = dense({1, 2, 611, 24}, bfloat16);
  const ir::Operand keys = dense({1, 1, 300, 24}, bfloat16);
  const ir::Operand mask{bool_, {1, 2, 611, 300}, {0, 0, 300, 1}};
  expect_same_bits(
      {ir::Attention{.causal = true, .diagonal = -20}, {queries, keys, keys, mask}, {queries}},
      {ir::word(0.7F)});
}

// Some bands of these channels-last images are read in place, and others are gathered.
TEST_P(Threads, Convolution) {
  for (const DType dtype : {float32, bfloat16}) {
    const auto image = [&](std::int64_t channels) {
      return ir::Operand{dtype, {1, channels, 3, 150}, {0, 1, 150 * channels, channels}};
    };
    const ir::Conv conv{.filtering = {.window = {.padding = {1, 4}, .dilation = {1, 2}}}};
    expect_same_bits({conv, {image(40), dense({50, 40, 3, 5}, dtype)}, {image(50)}});
  }
}

TEST_P(Threads, AttentionGradient) {
  const ir::Operand queries = dense({1, 4, 211, 24});
  const ir::Operand keys = dense({1, 2, 300, 24});
  const ir::Operand statistics = dense({1, 4, 211, 2});
  const ir::Operand mask{bool_, {1, 4, 211, 300}, {0, 0, 300, 1}};
  const ir::Operand generator = dense({3}, int32);
  const ir::Attention forward{.causal = true, .diagonal = 50, .dropout = true};
  const std::vector<Word> scalars{ir::word(0.7F), 1U << 30, ir::word(4.0F / 3)};
  expect_same_bits({forward, {queries, keys, keys, mask, generator}, {queries, statistics}},
                   scalars);
  // Two threads take a head of keys each, and more divide the heads.
  expect_same_bits({ir::AttentionGradient{forward},
                    {queries, queries, statistics, queries, keys, keys, mask, generator},
                    {queries, keys, keys}},
                   scalars);
}

TEST_P(Threads, NormGradientAndCrossEntropy) {
  const Shape shape{203, 517};
  const ir::Operand vector = dense({517});
  expect_same_bits({ir::NormGradient{true, true, true, true, true},
                    {dense(shape, bfloat16), transposed(shape), vector, dense(shape)},
                    {dense(shape), vector, vector}},
                   {ir::word(1e-5F)});
  const ir::Operand rows = dense({203});
  expect_same_bits(
      {ir::CrossEntropy{}, {dense(shape, float16), dense({203}, int32)}, {rows, rows, rows}});
}

TEST_P(Threads, Scatter) {
  expect_same_bits({ir::Scatter{}, {dense({500, 300}), dense({500}, int32)}, {dense({120, 300})}},
                   {0});
  expect_same_bits({ir::Scatter{},
                    {dense({70, 500, 2}), dense({70, 500}, int32), dense({70, 600, 2}, bfloat16)},
                    {dense({70, 600, 2})}},
                   {0});
}

TENSLET_ON_EACH_TARGET(Threads);

}  // namespace
}  // namespace tenslet::cpu
