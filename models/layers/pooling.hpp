// From the states of a text's tokens to one vector for the text.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/tensor.hpp>

namespace tenslet::models {

/// Where texts lie in rows of tokens. Each member is an integer [rows, texts in a row].
struct TextSpans {
  /// The column of a text's first token.
  Tensor start;
  /// Those from `first` up to `end` are pooled. It is past `start` if a prompt is left out.
  Tensor first;
  Tensor end;

  /// One text in each row of `ids`. `keep` is false at padding, which lies at the ends of the rows.
  static TextSpans of_padded(const Tensor& ids, const std::optional<Tensor>& keep);
};

/// As sentence-transformers has them.
enum class Pooling : std::uint8_t { first, max, mean, mean_sqrt_length, weighted_mean, last };

/// States [rows, length, width] give float32 [rows * texts in a row, width].
Tensor pool(const Tensor& states, const TextSpans& spans, Pooling pooling);

}  // namespace tenslet::models
