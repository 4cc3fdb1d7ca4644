#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include <tenslet/export.hpp>
#include <tenslet/models/model.hpp>

namespace tenslet::models {

/// Rows of tokens. A row may hold several texts, one after the other.
struct EncoderInput {
  /// Integers [rows, length], as the next two are.
  Tensor ids;
  /// Each token's place in its text: by default 0, 1, 2... along the row. A model that has a
  /// `padding_id` needs them, and takes -1 for that token.
  std::optional<Tensor> positions{};
  /// Zeros by default.
  std::optional<Tensor> token_types{};
  /// Bool [rows, 1, 1 or length, length]: the keys that each query attends to.
  std::optional<Tensor> mask{};
};

/// A family's head for classifying: perhaps a dense layer with its activation, perhaps a layer
/// norm, and then the layer that gives the logits.
struct HeadLayout {
  /// What config.json calls a model that has it.
  std::string architecture;
  /// How the names of each layer's stored tensors start. Empty if it is absent.
  std::string dense{};
  std::string norm{};
  std::string classifier = "classifier.";
  std::function<Tensor(const Tensor&)> activation{};
  bool dense_bias = true;
  nn::LayerNorm::Options norm_options{};
  /// Whether a text is classified by the mean of its states, and not by the first.
  bool pools_by_mean = false;
  /// In training mode: of the dense layer's input, and of the classifier's.
  double dense_dropout = 0;
  double classifier_dropout = 0;
};

/// A model that gives a state for each token of a text, as the tasks see it.
class TENSLET_API TextEncoder : public Network {
 public:
  struct Spec {
    std::int64_t vocabulary = 0;
    /// The most tokens in a text.
    std::int64_t positions = 0;
    std::int64_t width = 0;
    /// Zero if it has no embedding of them.
    std::int64_t token_types = 0;
    /// A token that takes up no position, as RoBERTa's padding does.
    std::optional<std::int32_t> padding_id{};
  };

  /// Integer `ids` [batch, length] give the last hidden states, [batch, length, width]. `keep` is
  /// bool, and false at padding. `token_types` are zero by default. Both have the shape of `ids`.
  Tensor operator()(const Tensor& ids, const std::optional<Tensor>& keep = {},
                    const std::optional<Tensor>& token_types = {}) const;

  virtual Spec spec() const = 0;
  /// The last hidden states, [rows, length, width].
  virtual Tensor encode(const EncoderInput& input) const = 0;
  /// The head that labels each token, or the one that labels a whole text.
  virtual HeadLayout head_layout(bool per_token) const = 0;
};

}  // namespace tenslet::models
