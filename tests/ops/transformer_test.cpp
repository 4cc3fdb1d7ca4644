// Multi-head attention and the encoder block: their values, transfers and launches.
#include "ops/composites.hpp"
#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Transformer);
TEST_ON_EACH_DEVICE(EncoderCosts);

/// Biases start at zero and gains at one, which would hide a mistake in using them.
NamedTensors randomise(const nn::Module& module) {
  const NoGradScope no_grad;
  for (const Tensor& parameter : module.parameters()) parameter += 0.2 * randn(parameter.shape());
  return module.state_dict();
}

/// One head at a time, each with its own rows of the packed weight.
Tensor attend_by_hand(const NamedTensors& weights, const std::string& prefix, std::int64_t heads,
                      std::int64_t key_heads, const Tensor& x, const Tensor& context,
                      const AttentionOptions& options) {
  const std::int64_t dim = x.size(-1) / heads;
  const auto project = [&](const Tensor& input, std::int64_t block) {
    const auto rows = [&](const char* name) {
      return weights.at(prefix + name).slice(0, block * dim, (block + 1) * dim);
    };
    return (matmul(input, rows("in_proj_weight").T()) + rows("in_proj_bias")).unsqueeze(1);
  };
  std::vector<Tensor> parts;
  for (std::int64_t head = 0; head < heads; ++head) {
    const std::int64_t key_head = head / (heads / key_heads);
    parts.push_back(composite::attention(project(x, head), project(context, heads + key_head),
                                         project(context, heads + key_heads + key_head), options));
  }
  return linear(concat(parts, -1).squeeze(1), weights.at(prefix + "out_proj.weight"),
                weights.at(prefix + "out_proj.bias"));
}

Tensor encode_by_hand(const NamedTensors& weights, const nn::EncoderBlock::Options& block, Tensor x,
                      const AttentionOptions& options) {
  const auto norm = [&](const std::string& name, const Tensor& input) {
    return composite::layer_norm(input, weights.at(name + ".weight"), weights.at(name + ".bias"),
                                 block.eps);
  };
  const auto dense = [&](const std::string& name, const Tensor& input) {
    return matmul(input, weights.at(name + ".weight").T()) + weights.at(name + ".bias");
  };
  const Tensor first = block.norm_first ? norm("norm1", x) : x;
  x = x + attend_by_hand(weights, "self_attn.", block.heads, block.heads, first, first, options);
  if (!block.norm_first) x = norm("norm1", x);
  const Tensor second = block.norm_first ? norm("norm2", x) : x;
  x = x + dense("linear2", gelu(dense("linear1", second), block.gelu));
  return block.norm_first ? x : norm("norm2", x);
}

/// For two sequences, of which the second has three tokens.
Tensor padding_mask(int length) {
  return arange(length) < tensor<int>({length, 3}, Shape{2, 1, 1, 1});
}

TEST_P(Transformer, AttentionEqualsItsHeadsRunAlone) {
  const Tensor x = randn({2, 5, 32});
  const Tensor context = randn({2, 7, 32});
  for (const int key_heads : {4, 2, 1}) {
    const nn::MultiHeadAttention layer({.width = 32, .heads = 4, .key_heads = key_heads});
    const NamedTensors weights = randomise(layer);
    const AttentionOptions causal{.causal = Causal::top_left};
    const AttentionOptions masked{.mask = padding_mask(7)};
    EXPECT_TRUE(
        is_close(layer(x, causal), attend_by_hand(weights, "", 4, key_heads, x, x, causal), 2e-5F));
    EXPECT_TRUE(is_close(layer.cross(x, context, masked),
                         attend_by_hand(weights, "", 4, key_heads, x, context, masked), 2e-5F));
  }
}

TEST_P(Transformer, AttentionTakesNoBiasNoBatchAndNoTokens) {
  const nn::MultiHeadAttention layer({.width = 16, .heads = 2, .bias = false});
  EXPECT_EQ(layer.parameters().size(), 2U);
  const Tensor x = randn({5, 16});
  EXPECT_TRUE(is_close(layer(x), layer(x.unsqueeze(0)).squeeze(0)));
  EXPECT_TRUE(is_close(layer.cross(x, x), layer(x)));
  EXPECT_EQ(layer(empty({2, 0, 16})).shape(), (Shape{2, 0, 16}));
}

TEST_P(Transformer, RefusesSizesThatDoNotFit) {
  EXPECT_REFUSED(nn::MultiHeadAttention({.width = 10, .heads = 4}),
                 "4 heads do not divide a width of 10");
  EXPECT_REFUSED(nn::MultiHeadAttention({.width = 8, .heads = 4, .key_heads = 3}),
                 "3 key heads do not divide 4 heads");
  EXPECT_REFUSED(nn::EncoderBlock({.width = 8, .heads = 2}),
                 "EncoderBlock: hidden must be positive");
  const nn::MultiHeadAttention layer({.width = 8, .heads = 2});
  EXPECT_REFUSED(layer(empty({2, 3, 9})), "[batch, length, 8] or [length, 8], but is [2, 3, 9]");
  EXPECT_REFUSED(layer.cross(empty({1, 3, 8}), empty({3, 8})), "must have the same batch");
}

TEST_P(Transformer, ABlockEqualsItsStepsEagerAndCompiled) {
  const Tensor x = randn({2, 6, 32});
  const AttentionOptions masked{.mask = padding_mask(6)};
  for (const bool norm_first : {true, false}) {
    for (const Approximate approximate : {Approximate::none, Approximate::tanh}) {
      const nn::EncoderBlock::Options options{.width = 32,
                                              .heads = 2,
                                              .hidden = 48,
                                              .norm_first = norm_first,
                                              .gelu = approximate,
                                              .eps = 0.1F};
      const nn::EncoderBlock block(options);
      const Tensor expected = encode_by_hand(randomise(block), options, x, masked);
      EXPECT_TRUE(is_close(block(x, masked), expected, 2e-5F));
      EXPECT_TRUE(is_close(compile([&] { return block(x, masked); })(), expected, 2e-5F));
    }
  }
}

TEST_P(EncoderCosts, OneUploadAndOneDownload) {
  const nn::EncoderBlock block({.width = 64, .heads = 2, .hidden = 256});
  const auto check = [](const auto& function) {
    const Stats start = stats();
    const Tensor x = tensor(Floats(640, 0.5F), Shape{1, 10, 64});
    const Tensor y = function(x);
    const Stats queued = stats();
    floats(y);
    EXPECT_GT(queued.launches, start.launches);
    EXPECT_EQ(queued.downloads, start.downloads);
    EXPECT_EQ(queued.syncs, start.syncs);
    EXPECT_EQ(stats().uploads - start.uploads, 1);
    EXPECT_EQ(stats().downloads - start.downloads, 1);
  };
  check(block);
  const auto compiled = compile(block);
  check(compiled);
  check(compiled);
}

TEST_P(EncoderCosts, SevenLaunchesWhenCompiled) {
  const Tensor keep = padding_mask(50);
  for (const bool norm_first : {true, false}) {
    // CUDA spends another launch on realigning a weight whose rows are no multiple of 16 bytes.
    for (const auto& [dtype, hidden] : {std::pair(float32, 256), std::pair(bfloat16, 296)}) {
      const nn::EncoderBlock block(
          {.width = 64, .heads = 2, .hidden = hidden, .norm_first = norm_first}, {.dtype = dtype});
      const auto run = compile([&](const Tensor& x) { return block(x, {.mask = keep}); });
      const Tensor x = randn({2, 50, 64}, dtype);
      const std::int64_t before = stats().launches;
      run(x);
      EXPECT_EQ(stats().launches - before, 7) << run.dump(x);
    }
  }
}

}  // namespace
}  // namespace tenslet
