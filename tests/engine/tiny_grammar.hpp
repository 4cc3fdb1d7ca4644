// A tokenizer for TinyLm, and a schema that it can follow.
#pragma once

#include <string>
#include <string_view>

#include <tenslet/models/tokenizer.hpp>

#include "io/scratch.hpp"

namespace tenslet::testing {

/// A token for each of these, in order. The model has two more, and masks have two words.
inline constexpr std::string_view characters = "abcdefghijklmnopqrstuv0123456789[,]";

inline models::Tokenizer tiny_tokenizer() {
  std::string vocabulary;
  for (std::size_t id = 0; id < characters.size(); ++id) {
    vocabulary.append(id == 0 ? "\"" : ", \"").append(1, characters[id]);
    vocabulary.append("\": ").append(std::to_string(id));
  }
  const Scratch folder;
  folder.write("tokenizer.json", R"({"decoder": {"type": "Fuse"},
      "model": {"type": "BPE", "merges": [], "vocab": {)" +
                                     vocabulary + "}}}");
  return models::Tokenizer::load(models::Checkpoint(folder.path()));
}

inline constexpr const char* nine_digits =
    R"({"items": {"type": "integer", "minimum": 0, "maximum": 9}, "minItems": 9, "maxItems": 9})";

}  // namespace tenslet::testing
