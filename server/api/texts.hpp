// What /v1/embeddings and /v1/rerank share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "api/json.hpp"

namespace tenslet::server {

inline constexpr std::int64_t most_texts = 2048;
/// Enough to fill a GPU, and few enough that a large request keeps a small one waiting only
/// briefly.
inline constexpr std::size_t texts_in_batch = 512;

/// Whether a request lets the texts in its `field` be cut to the model's length.
class Truncation {
 public:
  Truncation(Field& body, const char* field, std::int64_t max_length);

  /// Throws HttpError if that text was cut, and may not be.
  void check(std::size_t text, bool is_truncated) const;

 private:
  bool is_allowed_;
  const char* field_;
  std::int64_t max_length_;
};

Json usage_of(const Report& report);

}  // namespace tenslet::server
