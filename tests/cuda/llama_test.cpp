// What a decoding step of each family lowers to.
#include <cstdlib>
#include <string>
#include <vector>

#include <tenslet/models/gpt2.hpp>

#include "cuda/card.hpp"
#include "models/tiny_llama.hpp"

namespace tenslet {
namespace {

class DecodingStep : public CardTest {
 protected:
  void SetUp() override {
    CardTest::SetUp();
    const char* architecture = std::getenv("TENSLET_FAKE_ARCH");
    if (architecture != nullptr && std::atoi(architecture) != 90) {
      GTEST_SKIP() << "one card shows what the models ask for";
    }
  }

  /// The kernels of a step that come after its embeddings are looked up.
  static std::vector<std::string> kernels_of(const models::CausalLM& model) {
    const models::CausalLM::Spec spec = model.spec();
    const Tensor zero = zeros({1}, int32);
    models::KvCache cache{.positions = zero,
                          .text_lengths = zero,
                          .lengths = zero,
                          .page_table = zeros({1, 2}, int32)};
    for (std::int64_t layer = 0; layer < spec.layers; ++layer) {
      cache.keys.push_back(empty({2, spec.kv_heads, 16, spec.head_dim}, bfloat16));
      cache.values.push_back(empty({2, spec.kv_heads, 16, spec.head_dim}, bfloat16));
    }
    const NoGradScope no_grad;
    const auto step =
        compile([&](const Tensor& ids) { return model.logits(model.hidden_states(ids, cache)); });
    finish();
    step(zero);
    std::vector<std::string> names;
    for (const fake_cuda::KernelRun& kernel : finish().kernels) {
      if (!names.empty() || kernel.name != "gather") names.push_back(kernel.name);
    }
    return names;
  }

  const nn::Init init{.dtype = bfloat16, .device = "cuda", .fill = false};
  const std::vector<std::string> one_resident_kernel{"resident_clear", "resident"};
};

TEST_F(DecodingStep, OfEachFamilyIsOneResidentKernel) {
  for (const models::LlamaConfig& config : tenslet::testing::tiny_llama_configs()) {
    EXPECT_EQ(kernels_of(models::Llama(config, init)), one_resident_kernel) << config.model_type;
  }
}

TEST_F(DecodingStep, OfGpt2IsOneResidentKernel) {
  const models::Gpt2 model({.vocabulary = 300, .width = 128, .layers = 2, .heads = 2}, init);
  EXPECT_EQ(kernels_of(model), one_resident_kernel);
}

TEST_F(DecodingStep, WithSeveralFormatsInALayerIsOneResidentKernel) {
  models::Llama model(tenslet::testing::tiny_llama_configs().front(), init);
  const auto rows = [](std::int64_t count, WeightFormat format) {
    QuantizedWeight weight = quantize_weight(zeros({count, 128}, float32, "cpu"), format);
    weight.data = weight.data.to("cuda");
    return nn::WeightPart{weight};
  };
  for (const auto& [name, projection] : model.projections()) {
    if (!name.ends_with("qkv_proj.weight")) continue;
    projection.set_parts({rows(384, WeightFormat::q4_0), rows(128, WeightFormat::q8_0)});
  }
  EXPECT_EQ(kernels_of(model), one_resident_kernel);
}

}  // namespace
}  // namespace tenslet
