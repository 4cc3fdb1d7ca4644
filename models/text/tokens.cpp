#include "text/tokens.hpp"

#include <charconv>

#include "fail.hpp"
#include "text/normalizer.hpp"

namespace tenslet::models {
namespace {

/// It leaves room for the ids that a reader gives to tokens that have none.
constexpr std::int32_t max_token_id = INT32_MAX / 2;

}  // namespace

std::int32_t read_token_id(const Json& id) {
  return static_cast<std::int32_t>(id.integer(0, max_token_id));
}

void for_each_added_token(const Json& config,
                          const std::function<void(const Json&, std::int32_t)>& visit) {
  config["added_tokens_decoder"].for_each_member([&](const std::string& key, const Json& token) {
    std::int32_t id = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, id).ptr != end || id < 0 || id > max_token_id) {
      token.reject("listed under a token's id");
    }
    visit(token, id);
  });
}

std::u32string TokenDecoder::operator()(std::string_view token) {
  constexpr std::size_t max_character_bytes = 4;
  std::u32string codes;
  const bool may_fit = token.size() <= max_character_bytes * max_token_length;
  if (may_fit) codes = decode_utf8(token);
  if (!may_fit || codes.size() > max_token_length) {
    fail<FileError>("{}: the token '{:.40}...' is past the limit of {} characters", model_name_,
                    token, max_token_length);
  }
  characters_ += codes.size();
  if (characters_ > max_token_characters) {
    fail<FileError>("{}: its tokens are past the limit of {} characters in all", model_name_,
                    max_token_characters);
  }
  return codes;
}

}  // namespace tenslet::models
