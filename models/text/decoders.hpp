// The stages that turn tokens back into text.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "loading/json.hpp"

namespace tenslet::models {

/// The bytes of a token that is not whole characters: one such as "<0xE2>", or a byte-level one.
std::string spelled_bytes(std::string_view token);

/// Rewrites the next tokens of a text, and may hold some of them back unless they are the `last`.
using DecoderStage = std::function<void(std::vector<std::string>& tokens, bool last)>;

/// Its stages remember what they have seen, so each text is decoded by a copy of a new one.
class Decoder {
 public:
  /// Adds the stages of tokenizer.json's "decoder". Without one, spaces go between the tokens.
  void add(const Json& decoder);
  void add_byte_level();
  void add_wordpiece(const std::string& prefix, bool cleanup);

  /// The text that these next tokens complete, which is valid UTF-8. It uses them up.
  std::string operator()(std::vector<std::string>& tokens, bool last);

  bool is_byte_level() const { return is_byte_level_; }

 private:
  std::vector<DecoderStage> stages_;
  bool is_byte_level_ = false;
};

}  // namespace tenslet::models
