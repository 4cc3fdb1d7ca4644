// The stages that rewrite a text's characters before it is split.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "loading/json.hpp"
#include "text/aligned_text.hpp"

namespace tenslet::models {

/// Appends what becomes of a text, which is not empty. The result grows by a bounded factor.
using NormalizerStage = std::function<void(const TextView&, Text&)>;

/// NFD, NFC, NFKD or NFKC.
NormalizerStage unicode_form(bool compatibility, bool composed);
/// SentencePiece's table of replacements, from its Base64.
NormalizerStage read_charsmap(const Json& charsmap);

/// The steps of BERT's normalizer, in the order in which they apply.
struct BertSteps {
  /// Drops control characters, and makes every kind of space a plain one.
  bool clean = true;
  /// Puts spaces around each CJK ideograph.
  bool space_ideographs = true;
  /// Unset, it follows `lowercase`.
  std::optional<bool> strip_accents{};
  bool lowercase = true;
};

class Normalizer {
 public:
  /// Adds the stages of tokenizer.json's "normalizer". For BERT's, the settings in `config` win.
  void add(const Json& normalizer, const Json& config);
  void add_bert(BertSteps steps, const Json& config);
  void add_lowercase();

  /// The result is `text` itself, or lies in `storage`. Throws FileError if the stages together
  /// multiply its length past a limit.
  TextView operator()(const TextView& text, Text& storage) const;

 private:
  std::vector<NormalizerStage> stages_;
};

}  // namespace tenslet::models
