#include "text/vocabulary.hpp"

#include <algorithm>

#include "fail.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {

std::int32_t read_token_id(const Json& id) {
  return static_cast<std::int32_t>(id.integer(0, max_token_id));
}

void Vocabulary::add(std::string_view token, std::int32_t id) {
  tokens_[id] = &ids_.insert_or_assign(std::string(token), id).first->first;
  size_ = std::max(size_, id + 1);
}

std::optional<std::int32_t> Vocabulary::find(std::string_view token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const std::string* Vocabulary::token(std::int32_t id) const {
  const std::string* const* found = id < 0 ? nullptr : tokens_.find(id);
  return found == nullptr ? nullptr : *found;
}

std::optional<std::int32_t> Vocabulary::find_byte(char byte) const {
  return find(fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)));
}

void SearchLimits::count(std::string_view token) {
  const std::size_t length = utf8::count_characters(token);
  if (length > max_token_length) {
    fail<FileError>("{}: the token '{:.40}...' is past the limit of {} characters", model_name_,
                    token, max_token_length);
  }
  characters_ += length;
  if (characters_ > max_characters) {
    fail<FileError>("{}: its tokens are past the limit of {} characters in all", model_name_,
                    max_characters);
  }
}

}  // namespace tenslet::models
