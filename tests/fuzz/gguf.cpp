#include <algorithm>

#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "fuzz/target.hpp"
#include "models/tiny_gguf.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr const char* file = "model.gguf";

Strings gguf_seeds(const testing::Scratch& folder) {
  GgufMetadata byte_level = testing::tiny_gguf_metadata();
  byte_level["tokenizer.ggml.model"] = std::string("gpt2");
  byte_level["tokenizer.ggml.pre"] = std::string("llama-bpe");
  byte_level["tokenizer.ggml.merges"] = Strings{"a b"};
  byte_level["tokenizer.ggml.bos_token_id"] = std::int64_t{1};
  byte_level["llama.attention.key_length"] = std::int64_t{16};
  byte_level["llama.attention.sliding_window"] = std::int64_t{4};
  byte_level["general.sampling.temp"] = 0.5;
  Strings seeds;
  for (const GgufMetadata& metadata : {testing::tiny_gguf_metadata(), byte_level}) {
    testing::write_tiny_gguf(folder / file, metadata);
    seeds.push_back(testing::read_file(folder / file));
  }
  return seeds;
}

void read_gguf(const fs::path& folder) {
  const GgufReader reader(folder / file);
  std::uintmax_t bytes = 0;
  for (const auto& [name, info] : reader.tensors()) {
    const Tensor tensor = reader.read(name);
    bytes += tensor.numel() * size_of(tensor.dtype());
  }
  expect(bytes < fs::file_size(folder / file), "tensors hold no more than their file");

  const models::Checkpoint checkpoint(folder / file);
  const auto model = models::CausalLM::load(checkpoint, float32, "cpu");
  (*model)(zeros({1, 1}, int32, "cpu"));
  const models::Tokenizer tokenizer = models::Tokenizer::load(checkpoint);
  tokenizer.decode(tokenizer.encode("ab ba<s>?"));
}

/// The header is longer than `mutate_number` expects one to be.
std::string mutate_header(std::string input, std::minstd_rand& random) {
  constexpr std::size_t header_bytes = 1500;
  const std::size_t start = random() % (std::min(input.size(), header_bytes) + 1);
  const std::string rest = mutate_number(input.substr(start), random);
  return input.replace(start, std::string::npos, rest);
}

}  // namespace

std::vector<Target> gguf_targets() {
  return {{"gguf", {file}, gguf_seeds, read_gguf, mutate_header}};
}

}  // namespace tenslet::fuzz
