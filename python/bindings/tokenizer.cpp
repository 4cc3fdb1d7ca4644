// The tokenizer.
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <tenslet/models/tokenizer.hpp>

#include "chat.hpp"
#include "json_text.hpp"
#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::Tokenizer;
using Ids = std::vector<std::int32_t>;

/// `models::Tokens`, with offsets that index Python's strings.
struct Tokens : models::Tokens {};

/// For each byte of a text and for its end, how many characters start before it.
std::vector<std::int64_t> character_counts(const std::string& text) {
  std::vector<std::int64_t> counts{0};
  for (const char byte : text) counts.push_back(counts.back() + ((byte & 0xC0) == 0x80 ? 0 : 1));
  return counts;
}

template <bool with_offsets>
auto encode(const Tokenizer& self, const std::string& text, const std::optional<std::string>& pair,
            bool add_special_tokens, std::optional<bool> split_special_tokens,
            std::optional<std::int64_t> max_length) {
  const models::EncodeOptions options{add_special_tokens, split_special_tokens, max_length,
                                      with_offsets};
  Tokens tokens{pair ? self.tokenize(text, *pair, options) : self.tokenize(text, options)};
  if constexpr (with_offsets) {
    const std::vector counts{character_counts(text), character_counts(pair.value_or(""))};
    for (models::Offsets& offsets : tokens.offsets) {
      if (offsets.sequence < 0) continue;
      offsets.start = counts[offsets.sequence][offsets.start];
      offsets.end = counts[offsets.sequence][offsets.end];
    }
    return tokens;
  } else {
    return std::move(tokens.ids);
  }
}

template <auto method>
auto chat(const Tokenizer& self, const Objects& messages, const std::optional<Objects>& tools,
          bool add_generation_prompt, const nb::kwargs& variables) {
  const std::vector<models::ChatMessage> converted = chat_of(messages);
  const std::string tools_json = tools ? to_json(nb::cast(*tools)) : "";
  const std::string variables_json = to_json(variables);
  const Unlocked unlocked;
  return (self.*method)(converted, tools_json, add_generation_prompt, variables_json);
}

void bind_tokens(nb::module_& module) {
  nb::class_<models::Offsets>(module, "Offsets", "Where a token lies: text[start:end].")
      .def_ro("start", &models::Offsets::start)
      .def_ro("end", &models::Offsets::end)
      .def_ro("word", &models::Offsets::word, "The number of its word, or -1 if it was added.")
      .def_ro("sequence", &models::Offsets::sequence,
              "0 for the text, 1 for its pair, or -1 if it was added.");
  nb::class_<Tokens>(module, "Tokens", "A text's ids, and what else is known about each.")
      .def_ro("ids", &Tokens::ids)
      .def_ro("type_ids", &Tokens::type_ids)
      .def_ro("offsets", &Tokens::offsets)
      .def_ro("truncated", &Tokens::truncated, "Whether some were cut off to meet max_length.");
}

}  // namespace

void bind_tokenizer(nb::module_& module) {
  bind_tokens(module);
  nb::class_<Tokenizer> tokenizer(module, "Tokenizer",
                                  "A Hugging Face tokenizer. Many threads may use one.");
  def_load(tokenizer, "Reads a model's tokenizer, and not its weights.",
           [](const models::Checkpoint& checkpoint) { return Tokenizer::load(checkpoint); });
  const auto def_encode = [&](const char* name, auto function, const char* doc) {
    def(tokenizer, name, function, "text"_a, "pair"_a = nb::none(), nb::kw_only(),
        "add_special_tokens"_a = true, "split_special_tokens"_a = nb::none(),
        "max_length"_a = nb::none(), doc);
  };
  def_encode(
      "encode", &encode<false>,
      "The ids of a text or a pair, at most `max_length` of them. A special token that the\n"
      "text spells, such as <|endoftext|>, gets its id unless `split_special_tokens` is set.");
  def_encode("tokenize", &encode<true>, "As `encode`, with each token's type and offsets.");
  def(
      tokenizer, "decode",
      [](const Tokenizer& self, const Ids& ids, bool skip) { return self.decode(ids, skip); },
      "ids"_a, "skip_special_tokens"_a = true,
      "The text. Bytes that form no character become U+FFFD.");
  const auto def_chat = [&](const std::string& name, auto function, const char* result,
                            const char* doc) {
    // Without this, the stub would give the keywords no type.
    const std::string signature =
        "def " + name +
        "(self, messages: collections.abc.Sequence[dict[str, typing.Any]], "
        "tools: collections.abc.Sequence[dict[str, typing.Any]] | None = None, "
        "add_generation_prompt: bool = True, **variables: typing.Any) -> " +
        result;
    tokenizer.def(name.c_str(), function, "messages"_a, "tools"_a = nb::none(),
                  "add_generation_prompt"_a = true, "variables"_a, nb::sig(signature.c_str()), doc);
  };
  def_chat("apply_chat_template", &chat<&Tokenizer::apply_chat_template>, "str",
           "The text of a chat. Other keywords are the template's own, such as enable_thinking.");
  def_chat("encode_chat", &chat<&Tokenizer::encode_chat>, "list[int]",
           "The ids of that text. A special token that a message spells stays plain text.");
  tokenizer.def_prop_ro("has_chat_template", &Tokenizer::has_chat_template);
  def(
      tokenizer, "token_to_id",
      [](const Tokenizer& self, const std::string& token) { return self.token_to_id(token); },
      "token"_a);
  def(tokenizer, "id_to_token", &Tokenizer::id_to_token, "id"_a);
  tokenizer.def("__len__", &Tokenizer::size);
  tokenizer.def_prop_ro("stated_max_length", &Tokenizer::stated_max_length,
                        "The checkpoint's model_max_length, if it states one.");

  nb::class_<Tokenizer::Stream>(
      tokenizer, "Stream",
      "Decodes a token at a time, holding back the bytes of a character until it is whole.")
      .def(nb::init<const Tokenizer&, bool>(), "tokenizer"_a, "skip_special_tokens"_a = true)
      .def("push", &Tokenizer::Stream::push, "id"_a)
      .def("finish", &Tokenizer::Stream::finish, "What is still held back.");
}

}  // namespace tenslet::python
