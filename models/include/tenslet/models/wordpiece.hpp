#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/checkpoint.hpp>

namespace tenslet::models {

struct Tokens {
  /// With the special tokens that the model expects around a text.
  std::vector<std::int32_t> ids;
  /// Whether some were cut off to meet the limit.
  bool truncated = false;
};

/// BERT's tokenizer. It gives the ids of Hugging Face's, in time linear in the text. Copies share
/// their vocabulary, and many threads may use one.
class TENSLET_API WordPiece {
 public:
  struct Options {
    /// Lower-cases even if the checkpoint's tokenizer does not.
    bool force_lowercase = false;
  };

  /// Reads tokenizer.json, or else vocab.txt, with the settings in tokenizer_config.json. Throws
  /// FileError, or an UnsupportedError that names a component which is not implemented.
  explicit WordPiece(const Checkpoint& checkpoint) : WordPiece(checkpoint, Options()) {}
  WordPiece(const Checkpoint& checkpoint, const Options& options);

  /// At most `max_length` ids, special ones included. Throws ArgumentError if the text is not
  /// UTF-8, or if the special tokens alone are past the limit.
  Tokens encode(std::string_view text,
                std::int64_t max_length = std::numeric_limits<std::int64_t>::max()) const;

  /// The checkpoint's model_max_length, if it states one. `encode` does not apply it.
  std::optional<std::int64_t> stated_max_length() const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace tenslet::models
