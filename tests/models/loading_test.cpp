// Name tables, the loader, the registry, and saving a folder.
#include <tenslet/models/bert.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/interrupt.hpp>

#include "models/tiny_gpt2.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using models::Bert;
using models::Checkpoint;

class Loading : public ::testing::Test {
 protected:
  Checkpoint checkpoint() const { return Checkpoint(folder.path()); }
  Bert bert() const { return Bert::load(checkpoint(), float32, "cpu"); }

  Scratch folder;
  Scratch out;
};

TEST_F(Loading, ATablePacksAndTransposesInBothDirections) {
  const models::NameTable table{
      .rules = {{"#.", {"net.layer#.q.", "net.layer#.kv."}, {2, 1}, true}}, .base_prefix = "net."};
  const NamedTensors stored{{"net.layer0.q.weight", randn({2, 4}, float32, "cpu")},
                            {"net.layer0.kv.weight", randn({2, 2}, float32, "cpu")},
                            {"net.layer0.q.bias", randn({4}, float32, "cpu")},
                            {"net.layer0.kv.bias", randn({2}, float32, "cpu")}};
  save(folder / "model.safetensors", stored);
  nn::ModuleList module;
  module.append(nn::Linear({.in = 2, .out = 6}, {.device = "cpu", .allocate = false}));
  load_weights(module, checkpoint(), table, "cpu");

  const Tensor packed =
      concat({stored.at("net.layer0.q.weight").T(), stored.at("net.layer0.kv.weight").T()});
  EXPECT_EQ(module.state_dict().at("0.weight").to_vector<float>(), packed.to_vector<float>());
  const NamedTensors again = stored_weights(module.state_dict(), table);
  ASSERT_EQ(again.size(), stored.size());
  for (const auto& [name, tensor] : stored) {
    EXPECT_EQ(again.at(name).shape(), tensor.shape());
    EXPECT_EQ(again.at(name).to_vector<float>(), tensor.to_vector<float>());
  }
}

TEST_F(Loading, NeedsRoomForTheModelAndLittleMore) {
  const models::Gpt2Config config{
      .vocabulary = 64, .positions = 8, .width = 64, .layers = 16, .heads = 2};
  models::Gpt2(config, {.device = "cpu"}).save(folder.path());
  const auto stored = static_cast<std::int64_t>(fs::file_size(folder / "model.safetensors"));
  for (const DType dtype : {bfloat16, float8_e4m3}) {
    reset_peak_bytes("cpu");
    const models::Gpt2 model = models::Gpt2::load(checkpoint(), dtype, "cpu");
    EXPECT_LT(stats("cpu").peak_bytes - stats("cpu").bytes_in_use, stored / 4) << to_string(dtype);
  }
}

TEST_F(Loading, TheRegistryGivesEachTasksModel) {
  write_tiny_bert(folder);
  EXPECT_NE(std::dynamic_pointer_cast<models::SentenceEmbedder>(models::load(checkpoint())),
            nullptr);
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { models::CausalLM::load(checkpoint()); }),
                       "a model to embed with, and not to generate"));
  write_tiny_gpt2(folder);
  EXPECT_NE(std::dynamic_pointer_cast<models::Gpt2>(models::load(checkpoint())), nullptr);
}

TEST_F(Loading, ARefusalNamesWhatWasFoundAndAllThatIsSupported) {
  folder.write("config.json", R"({"model_type": "novel", "architectures": ["NovelForCausalLM"]})");
  const std::string message = message_of<UnsupportedError>([&] { models::load(checkpoint()); });
  for (const char* part : {"novel", "bert", "gpt2", "resnet", "whisper", "GPT2LMHeadModel"}) {
    EXPECT_TRUE(contains(message, part));
  }
}

TEST_F(Loading, ASavedFolderKeepsWhatTheModelCameWith) {
  write_tiny_bert(folder);
  write_modules(folder, {"Pooling"});
  folder.write("1_Pooling/config.json", "\xEF\xBB\xBF{}");
  folder.write("config.json", tiny_config(R"("pad_token_id": 7, "torch_dtype": "float16")"));
  NamedTensors weights = tiny_weights();
  weights["pooler.dense.bias"] = ones({tiny_width}, float32, "cpu");
  save(folder / "model.safetensors", weights);

  bert().save(out.path());
  EXPECT_EQ(read_file(out / "vocab.txt"), read_file(folder / "vocab.txt"));
  EXPECT_EQ(read_file(out / "1_Pooling/config.json"), "{}");
  EXPECT_TRUE(contains(read_file(out / "config.json"), R"("pad_token_id": 7)"));
  EXPECT_TRUE(contains(read_file(out / "config.json"), R"("torch_dtype": "float32")"));
  const NamedTensors saved = load(out / "model.safetensors", "cpu");
  ASSERT_EQ(saved.size(), weights.size());
  for (const auto& [name, tensor] : weights) {
    EXPECT_EQ(saved.at(name).to_vector<float>(), tensor.to_vector<float>()) << name;
  }
}

TEST_F(Loading, AModelThatWouldLoadBackAsAnotherIsNotSaved) {
  write_tiny_gpt2(folder);
  const auto save_with = [&](const std::string& name, const auto& layer) {
    const models::Gpt2 model = models::Gpt2::load(checkpoint(), float32, "cpu");
    const auto block = model.find_module("h")->find_module("0");
    (name == "c_proj" ? block->find_module("attn") : block)->replace_module(name, layer);
    model.save(out.path());
  };
  const nn::Init init{.device = "cpu"};
  EXPECT_NO_THROW(save_with("ln_1", nn::LayerNorm({32}, init)));
  const auto other_eps = [&] { save_with("ln_1", nn::LayerNorm({32, 0.5F}, init)); };
  EXPECT_TRUE(contains(message_of<UnsupportedError>(other_eps), "h.0.ln_1"));
  // Its weight has the same shape, but would be read as [in, out].
  const auto other_order = [&] { save_with("c_proj", nn::Linear({32, 32}, init)); };
  EXPECT_TRUE(contains(message_of<UnsupportedError>(other_order), "h.0.attn.c_proj"));
}

TEST_F(Loading, AFailedSaveLeavesTheFolderAsItWas) {
  write_tiny_bert(folder);
  out.write("model.safetensors", "old");
  fs::create_directory(out / "vocab.txt");
  EXPECT_THROW(bert().save(out.path()), FileError);
  EXPECT_EQ(read_file(out / "model.safetensors"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(out.path()), {}), 2);
}

TEST_F(Loading, SavingNeverMixesTwoModelsFiles) {
  write_tiny_bert(folder);
  write_tiny_gpt2(out);
  EXPECT_TRUE(contains(message_of<FileError>([&] { bert().save(out.path()); }), "merges.txt"));

  // A file that was added to this model's own folder is its owner's business.
  const Bert model = bert();
  folder.write("tokenizer_config.json", "{}");
  model.save(folder.path());
  EXPECT_TRUE(fs::exists(folder / "tokenizer_config.json"));
}

TEST_F(Loading, ADamagedTokenizerCostsNoTrainedWeights) {
  write_tiny_bert(folder);
  folder.write("vocab.txt", "\xFF");
  EXPECT_TRUE(contains(message_of<FileError>([&] { bert().save(out.path()); }), "vocab.txt"));
  EXPECT_NO_THROW(Bert::load(Checkpoint(out.path()), float32, "cpu"));
}

TEST_F(Loading, LoadingAndSavingCanBeInterrupted) {
  write_tiny_bert(folder);
  const Bert model = bert();
  const models::InterruptScope scope([] { throw std::logic_error("stop"); });
  EXPECT_THROW(bert(), std::logic_error);
  EXPECT_THROW(model.save(out.path()), std::logic_error);
  EXPECT_TRUE(fs::is_empty(out.path()));
}

}  // namespace
}  // namespace tenslet::testing
