// The settings of the block that no family here uses, in a CausalLM of a user's own.
#include <tenslet/models/generate.hpp>
#include <tenslet/models/trainer.hpp>

#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using models::BlockOptions;
using models::TransformerBlock;

const BlockOptions modern{.width = 8,
                          .heads = 4,
                          .kv_heads = 2,
                          .head_dim = 6,
                          .hidden = 10,
                          .norm = models::Norm::rms,
                          .activation = models::Activation::silu,
                          .gated = true,
                          .bias = false,
                          .causal = true,
                          .deviation = 0.4};

class OneBlock : public models::CausalLM {
 public:
  OneBlock() { set_format({}, {}); }

  Spec spec() const override {
    return {.vocabulary = 5, .positions = 9, .layers = 1, .heads = 4, .kv_heads = 2, .head_dim = 6};
  }
  Tensor hidden_states(const Tensor& ids,
                       const std::optional<models::KvCache>& cache) const override {
    return block_(words_(ids), models::BlockContext{.cache = cache});
  }
  Tensor logits(const Tensor& hidden) const override { return head_(hidden); }
  std::shared_ptr<CausalLM> share() const override { return std::make_shared<OneBlock>(*this); }

 private:
  nn::Child<nn::Embedding> words_ = add_child("words", nn::Embedding({5, 8}, {.device = "cpu"}));
  nn::Child<> block_ = add_child("block", TransformerBlock(modern, {.device = "cpu"}));
  nn::Child<> head_ = add_child("head", nn::Linear::from(words_->weight()));
};

TEST(Block, GroupedHeadsAndAGatedMlpAreTheirFormulas) {
  const TransformerBlock block(modern, {.device = "cpu"});
  const NamedTensors state = block.state_dict();
  const auto weight = [&](const std::string& name) { return state.at(name + ".weight"); };
  const Tensor x = randn({2, 3, 8}, float32, "cpu");

  const Tensor qkv = linear(rms_norm(x, {}, modern.eps), weight("self_attn.qkv_proj"));
  const Tensor heads = qkv.reshape({2, 3, 8, 6}).transpose(1, 2);
  const Tensor mixed = attention(heads.slice(1, 0, 4), heads.slice(1, 4, 6), heads.slice(1, 6),
                                 {.causal = Causal::top_left});
  const Tensor y =
      x + linear(mixed.transpose(1, 2).reshape({2, 3, 24}), weight("self_attn.o_proj"));
  const Tensor wide = linear(rms_norm(y, {}, modern.eps), weight("mlp.up_proj"));
  const Tensor z =
      y + linear(silu(wide.slice(2, 0, 10)) * wide.slice(2, 10), weight("mlp.down_proj"));
  EXPECT_LT(distance(block(x).to_vector<float>(), z.to_vector<float>()), 1e-5);
}

TEST(Block, RefusesSizesThatDoNotFit) {
  EXPECT_THROW(TransformerBlock({.width = 8, .heads = 0, .hidden = 8}), ArgumentError);
  EXPECT_THROW(TransformerBlock({.width = 8, .heads = 3, .hidden = 8}), ArgumentError);
  EXPECT_THROW(TransformerBlock({.width = 8, .heads = 4, .kv_heads = 3, .hidden = 8}),
               ArgumentError);
  EXPECT_THROW(TransformerBlock({.width = 8, .heads = 4, .hidden = 8, .residual_dropout = 2}),
               ArgumentError);
}

TEST(Block, OneDefinitionServesPrefillDecodingAndTraining) {
  manual_seed(0);
  const OneBlock model;
  const std::vector<std::int32_t> text{1, 4, 2, 0, 3, 3};
  const Tensor whole = model(tensor(text, Shape{1, 6}, "cpu")).select(0, 0);
  models::CausalLM::Decoder decoder(model);
  for (const std::int64_t count : {2, 1, 2, 1}) {
    const Tensor logits = decoder.feed(std::span(text).subspan(decoder.length(), count));
    EXPECT_LT(distance(logits.to_vector<float>(),
                       whole.select(0, decoder.length() - 1).to_vector<float>()),
              1e-4);
  }

  std::vector<std::int32_t> cycle(200);
  for (int at = 0; at < 200; ++at) cycle[at] = at % 5;
  models::Trainer trainer(model, cycle, {.steps = 80, .length = 8, .lr = 0.05});
  for (int step = 0; step < 80; ++step) trainer.step();
  EXPECT_EQ(generate(model, std::vector{2}, 5, {.temperature = 0}), (std::vector{3, 4, 0, 1, 2}));
}

}  // namespace
}  // namespace tenslet::testing
