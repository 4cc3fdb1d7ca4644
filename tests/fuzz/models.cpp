// A model that loads is also run, since a setting may do its harm only then.
#include <array>

#include <tenslet/models/convnext.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/modern_bert.hpp>
#include <tenslet/models/transcriber.hpp>
#include <tenslet/models/vit.hpp>

#include "fuzz/target.hpp"
#include "models/tiny_gpt2.hpp"
#include "models/tiny_llama.hpp"
#include "models/tiny_model.hpp"
#include "models/tiny_whisper.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;
using models::Checkpoint;
using testing::read_file;
using testing::Scratch;

/// A model may refuse an input, such as one that is too long for it.
void run_or_refuse(const std::function<void()>& run) {
  try {
    run();
  } catch (const ArgumentError&) {
    return;
  }
}

Strings bert_seeds(const Scratch& folder) {
  testing::write_tiny_bert(folder);
  testing::write_modules(folder, {"Pooling", "Dense", "Normalize"});
  fs::create_directory(folder / "2_Dense");
  save(folder / "2_Dense/model.safetensors", {{"linear.weight", ones({4, 32}, float32, "cpu")}});
  const std::string config = testing::tiny_config(
      R"("hidden_act": "gelu_new", "layer_norm_eps": 1e-12, "type_vocab_size": 2)");
  const std::string modules = read_file(folder / "modules.json");
  const std::string dense = R"({"in_features": 32, "out_features": 4, "bias": false})";
  return {config, joined({config, modules, R"({"pooling_mode": ["cls", "weightedmean"]})", dense}),
          joined({config, modules,
                  R"({"pooling_mode_max_tokens": true, "pooling_mode_lasttoken": true})", dense,
                  R"({"max_seq_length": 8, "do_lower_case": true})",
                  R"({"default_prompt_name": "a", "prompts": {"a": "the "}, "truncate_dim": 2})"})};
}

void read_bert(const fs::path& folder) {
  const models::SentenceEmbedder embedder(Checkpoint(folder), {.device = "cpu"});
  run_or_refuse([&] {
    expect(embedder.embed({"the cat"}).vectors.shape() == Shape{1, embedder.dimensions()},
           "a text gives one vector");
  });
}

Strings gpt2_seeds(const Scratch& folder) {
  testing::write_tiny_gpt2(folder);
  const std::string config = read_file(folder / "config.json");
  const std::string more = R"({"n_inner": 128, "activation_function": "gelu", "attn_pdrop": 0.1,
      "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true, )";
  return {config, joined({more + config.substr(1), R"({"bos_token_id": 1, "eos_token_id": [2]})"})};
}

void read_gpt2(const fs::path& folder) {
  const models::Gpt2 model = models::Gpt2::load(Checkpoint(folder), float32, "cpu");
  run_or_refuse([&] { models::generate(model, {}, 1); });
}

/// An input has a config.json for one of these subfolders, each of which has a family's weights.
constexpr std::array families{"llama", "mistral",    "qwen2", "qwen3",    "gemma3_text",
                              "phi3",  "modernbert", "vit",   "convnext", "gptq"};

Strings family_files() {
  Strings files;
  for (const std::string family : families) files.push_back(family + "/config.json");
  return files;
}

/// Packs the one layer that is wide enough.
void write_gptq(const Scratch& folder, const models::LlamaConfig& config) {
  models::Llama(config, {.device = "cpu"}).save(folder / "gptq");
  NamedTensors weights = load(folder / "gptq/model.safetensors", "cpu");
  const std::string layer = "model.layers.0.mlp.down_proj.";
  weights.erase(layer + "weight");
  weights[layer + "qweight"] = ones({config.hidden / 8, config.width}, int32, "cpu");
  weights[layer + "qzeros"] = ones({2, config.width / 8}, int32, "cpu");
  weights[layer + "scales"] = ones({2, config.width}, float16, "cpu");
  weights[layer + "g_idx"] = arange(config.hidden, int32, "cpu") & 1;
  save(folder / "gptq/model.safetensors", weights);
  folder.write("gptq/config.json",
               R"({"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32,
                   "desc_act": true}, )" +
                   read_file(folder / "gptq/config.json").substr(1));
}

Strings family_seeds(const Scratch& folder) {
  const nn::Init init{.device = "cpu"};
  for (models::LlamaConfig config : testing::tiny_llama_configs()) {
    config.vocabulary = 8;
    config.width = 16;
    config.hidden = 64;
    config.heads = config.kv_heads.emplace(1);
    models::Llama(config, init).save(folder / config.model_type);
    if (config.model_type == "llama") write_gptq(folder, config);
  }
  models::ModernBert({.vocabulary = 8, .width = 16, .layers = 2, .heads = 1, .hidden = 8}, init)
      .save(folder / "modernbert");
  models::Vit({.image_height = 8,
               .image_width = 8,
               .patch_size = 4,
               .width = 16,
               .layers = 1,
               .heads = 1,
               .hidden = 8,
               .labels = {"cat", "dog"}},
              init)
      .save(folder / "vit");
  models::ConvNext({.widths = {4, 4}, .depths = {1, 1}, .labels = {"cat", "dog"}}, init)
      .save(folder / "convnext");
  Strings seeds;
  for (const std::string& file : family_files()) {
    seeds.push_back(joined(Strings(seeds.size())) + read_file(folder / file));
  }
  return seeds;
}

void read_family(const fs::path& folder) {
  for (const std::string_view family : families) {
    if (!fs::exists(folder / family / "config.json")) continue;
    const Checkpoint checkpoint(folder / family);
    const Tensor pixels = zeros({1, 3, 8, 8}, float32, "cpu");
    if (family == "modernbert") {
      const auto model = models::ModernBert::load(checkpoint, float32, "cpu");
      run_or_refuse([&] { model(zeros({1, 3}, int32, "cpu")); });
    } else if (family == "vit") {
      const auto model = models::Vit::load(checkpoint, float32, "cpu");
      run_or_refuse([&] { model(pixels); });
    } else if (family == "convnext") {
      const auto model = models::ConvNext::load(checkpoint, float32, "cpu");
      run_or_refuse([&] { model(pixels); });
    } else {
      const auto model = models::CausalLM::load(checkpoint, float32, "cpu");
      run_or_refuse([&] { (*model)(zeros({1, 3}, int32, "cpu")); });
    }
  }
}

Strings resnet_seeds(const Scratch& folder) {
  const models::ResNetConfig config{
      .stem_width = 4, .widths = {8, 8}, .depths = {1, 1}, .labels = {"cat", "dog"}};
  models::ResNet(config, {.device = "cpu"}).save(folder.path());
  const std::string saved = read_file(folder / "config.json");
  const std::string unlabelled =
      R"({"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1], "num_labels": 2})";
  return {joined({saved, R"({"size": 8, "crop_pct": 0.875, "resample": 3, "image_mean": 0.5})"}),
          joined({unlabelled, R"({"size": {"shortest_edge": 8}, "rescale_factor": 0.004,
                                  "image_mean": [0.4, 0.4, 0.4], "image_std": [0.2, 0.2, 0.2]})"})};
}

void read_resnet(const fs::path& folder) {
  const models::ImageClassifier classifier(Checkpoint(folder), float32, "cpu");
  // A large size is a fair request for much time and memory.
  if (classifier.processor().height() > 32 || classifier.processor().width() > 32) return;
  const std::vector<std::uint8_t> rgb(45, 200);
  classifier.processor()({rgb, 5, 3});
}

Strings whisper_seeds(const Scratch& folder) {
  testing::write_tiny_whisper(folder);
  const std::string generation = R"({"decoder_start_token_id": 260, "eos_token_id": 259,
      "no_timestamps_token_id": 266, "max_initial_timestamp_index": 5, "max_length": 6,
      "suppress_tokens": [1, 2], "begin_suppress_tokens": [259], "no_speech_threshold": 0.6, )";
  const std::string languages = R"("lang_to_id": {"<|en|>": 261, "<|de|>": 262}, "language": "de",
      "task_to_id": {"translate": 263, "transcribe": 264}, "forced_decoder_ids": [[2, 264]]})";
  const std::string config = read_file(folder / "config.json");
  return {joined({config, generation + R"("is_multilingual": false})"}),
          joined({config, generation + languages, read_file(folder / "preprocessor_config.json")})};
}

void read_whisper(const fs::path& folder) {
  const models::Transcriber transcriber(Checkpoint(folder), float32, "cpu");
  run_or_refuse([&] { transcriber.transcribe(testing::warble(0.1)); });
}

}  // namespace

std::vector<Target> model_targets() {
  return {{"bert",
           {"config.json", "modules.json", "1_Pooling/config.json", "2_Dense/config.json",
            "sentence_bert_config.json", "config_sentence_transformers.json"},
           bert_seeds,
           read_bert},
          {"gpt2", {"config.json", "generation_config.json"}, gpt2_seeds, read_gpt2},
          {"families", family_files(), family_seeds, read_family},
          {"resnet", {"config.json", "preprocessor_config.json"}, resnet_seeds, read_resnet},
          {"whisper",
           {"config.json", "generation_config.json", "preprocessor_config.json"},
           whisper_seeds,
           read_whisper}};
}

}  // namespace tenslet::fuzz
