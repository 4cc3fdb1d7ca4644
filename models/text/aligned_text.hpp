// Text on its way through a tokenizer, with the place in the user's text that each byte came from.
// It is always valid UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "text/utf8.hpp"

namespace tenslet::models {

/// A range of bytes.
struct Span {
  std::size_t start = 0;
  std::size_t end = 0;
};

struct TextView {
  std::string_view bytes;
  /// One for each byte, or null if they are not kept.
  const Span* origins = nullptr;

  std::size_t size() const { return bytes.size(); }

  TextView slice(std::size_t start, std::size_t end) const {
    return {bytes.substr(start, end - start), origins == nullptr ? nullptr : origins + start};
  }

  Span origin(std::size_t at) const { return origins == nullptr ? Span() : origins[at]; }

  /// Of the whole, which must not be empty.
  Span origin() const { return {origin(0).start, origin(size() - 1).end}; }

  /// Calls `visit(code, origin)` for each character.
  template <class Visit>
  void for_each_character(const Visit& visit) const {
    for (std::size_t at = 0; at < size();) {
      const Span from = origin(at);
      visit(utf8::next(bytes, at), from);
    }
  }
};

/// What a stage makes of a text.
class Text {
 public:
  /// Empty. It keeps origins if `source` does.
  explicit Text(const TextView& source) : aligned_(source.origins != nullptr) {}

  void append(std::string_view bytes, Span origin) {
    bytes_ += bytes;
    if (aligned_) origins_.resize(bytes_.size(), origin);
  }

  void append(char32_t code, Span origin) {
    utf8::append(bytes_, code);
    if (aligned_) origins_.resize(bytes_.size(), origin);
  }

  void append(const TextView& text) {
    bytes_ += text.bytes;
    if (aligned_) origins_.insert(origins_.end(), text.origins, text.origins + text.size());
  }

  void clear() {
    bytes_.clear();
    origins_.clear();
  }

  std::size_t size() const { return bytes_.size(); }
  TextView view() const { return {bytes_, aligned_ ? origins_.data() : nullptr}; }

 private:
  std::string bytes_;
  std::vector<Span> origins_;
  bool aligned_;
};

}  // namespace tenslet::models
