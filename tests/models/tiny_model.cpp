#include "models/tiny_model.hpp"

#include <cmath>
#include <random>

namespace tenslet::testing {

const std::vector<std::string>& tiny_vocabulary() {
  static const std::vector<std::string> vocabulary{
      "[PAD]", "[UNK]", "[CLS]", "[SEP]",  "[MASK]", "the",  "cat",  "dog", "sat",
      "un",    "unaff", "##aff", "##able", "##s",    "cafe", "café", "Cat", ",",
      "!",     "[",     "]",     "中",     "文",     "a",    "##a"};
  return vocabulary;
}

NamedTensors tiny_weights() {
  std::mt19937 random(1);
  NamedTensors weights;
  const auto add = [&](const std::string& name, const Shape& shape, float centre = 0) {
    std::vector<float> values(shape[0] * (shape.size() > 1 ? shape[1] : 1));
    for (float& value : values) value = centre + static_cast<float>(random() % 1024) / 1024 - 0.5F;
    weights[name] = tensor(values, shape, "cpu");
  };
  const auto add_linear = [&](const std::string& name, std::int64_t out, std::int64_t in) {
    add(name + ".weight", {out, in});
    add(name + ".bias", {out});
  };
  const auto add_norm = [&](const std::string& name) {
    add(name + ".LayerNorm.weight", {tiny_width}, 1);
    add(name + ".LayerNorm.bias", {tiny_width});
  };

  add("embeddings.word_embeddings.weight", {std::ssize(tiny_vocabulary()), tiny_width});
  add("embeddings.position_embeddings.weight", {tiny_positions, tiny_width});
  add("embeddings.token_type_embeddings.weight", {2, tiny_width});
  add_norm("embeddings");
  for (int layer = 0; layer < tiny_layers; ++layer) {
    const std::string prefix = "encoder.layer." + std::to_string(layer) + ".";
    for (const char* name : {"self.query", "self.key", "self.value", "output.dense"}) {
      add_linear(prefix + "attention." + name, tiny_width, tiny_width);
    }
    add_norm(prefix + "attention.output");
    add_linear(prefix + "intermediate.dense", 24, tiny_width);
    add_linear(prefix + "output.dense", tiny_width, 24);
    add_norm(prefix + "output");
  }
  return weights;
}

std::string tiny_config(const std::string& extra) {
  return R"({"model_type": "bert", "vocab_size": 25, "hidden_size": 16, "num_hidden_layers": 2,
             "num_attention_heads": 2, "intermediate_size": 24, "max_position_embeddings": 40)" +
         (extra.empty() ? "" : ", " + extra) + "}";
}

void write_tiny_bert(const Scratch& folder, const fs::path& subfolder) {
  std::string lines;
  for (const std::string& piece : tiny_vocabulary()) lines += piece + "\n";
  folder.write(subfolder / "vocab.txt", lines);
  folder.write(subfolder / "config.json", tiny_config());
  save(folder / subfolder / "model.safetensors", tiny_weights());
}

void write_modules(const Scratch& folder, const std::vector<std::string>& modules) {
  std::string list = R"([{"path": "", "type": "sentence_transformers.models.Transformer"})";
  for (std::size_t at = 0; at < modules.size(); ++at) {
    list += R"(, {"path": ")" + std::to_string(at + 1) + "_" + modules[at] +
            R"(", "type": "sentence_transformers.models.)" + modules[at] + R"("})";
  }
  folder.write("modules.json", list + "]");
}

float distance(const std::vector<float>& a, const std::vector<float>& b) {
  if (a.size() != b.size()) return INFINITY;
  float largest = 0;
  for (std::size_t at = 0; at < a.size(); ++at) {
    const float difference = std::abs(a[at] - b[at]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

}  // namespace tenslet::testing
