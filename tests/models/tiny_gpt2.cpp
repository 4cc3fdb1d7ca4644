#include "models/tiny_gpt2.hpp"

#include <array>

#include <tenslet/models/gpt2.hpp>

namespace tenslet::testing {

void write_tiny_gpt2(const Scratch& folder) {
  folder.write("config.json", R"({"model_type": "gpt2", "vocab_size": 260, "n_positions": 160,
      "n_embd": 32, "n_layer": 2, "n_head": 2, "bos_token_id": 259, "eos_token_id": 259})");
  folder.write("merges.txt", "#version: 0.2\na b\na a\nĠ ab\n");
  std::string vocabulary = "{";
  for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    std::array<char, 32> entry{};
    std::snprintf(entry.data(), entry.size(), R"("\u%04x": %d, )", visible ? byte : spare++, byte);
    vocabulary += entry.data();
  }
  folder.write("vocab.json",
               vocabulary + R"("ab": 256, "aa": 257, "Ġab": 258, "<|endoftext|>": 259})");

  manual_seed(1);
  const models::Gpt2 model(models::Gpt2Config::read(models::Checkpoint(folder.path())),
                           {.device = "cpu"});
  NamedTensors weights{{"transformer.h.0.attn.bias", ones({1, 1, 4, 4}, bool_, "cpu")}};
  // Larger than a fresh model's, so that every token and position sways the logits.
  for (const auto& [name, parameter] : model.state_dict()) {
    weights["transformer." + name] =
        parameter.detach() + randn(parameter.shape(), float32, "cpu") * 0.15;
  }
  save(folder / "model.safetensors", weights);
}

}  // namespace tenslet::testing
