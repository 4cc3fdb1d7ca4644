// A BERT small enough to generate in every test, laid out as Hugging Face lays one out.
#pragma once

#include <string>
#include <vector>

#include <tenslet/io.hpp>

#include "io/scratch.hpp"

namespace tenslet::testing {

inline constexpr std::int64_t tiny_width = 16;
inline constexpr std::int64_t tiny_heads = 2;
inline constexpr std::int64_t tiny_layers = 2;
inline constexpr std::int64_t tiny_positions = 40;

/// In the order of their ids: [PAD], [UNK], [CLS], [SEP], [MASK], and then words and pieces.
const std::vector<std::string>& tiny_vocabulary();

/// Random, the same every time, and under BertModel's names.
NamedTensors tiny_weights();

/// config.json. Any `extra` members, such as `"is_decoder": true`, override the usual ones.
std::string tiny_config(const std::string& extra = "");

/// Writes config.json, vocab.txt and model.safetensors.
void write_tiny_bert(const Scratch& folder, const fs::path& subfolder = "");

/// Writes modules.json for a Transformer and then `modules`, such as "Pooling", which is to have
/// its files in 1_Pooling.
void write_modules(const Scratch& folder, const std::vector<std::string>& modules);

/// The largest difference between two lists, and infinity if their sizes differ or one holds NaN.
float distance(const std::vector<float>& a, const std::vector<float>& b);

}  // namespace tenslet::testing
