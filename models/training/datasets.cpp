#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <utility>

#include <tenslet/models/datasets.hpp>
#include <tenslet/models/interrupt.hpp>

#include "engine/decoder_model.hpp"
#include "fail.hpp"
#include "text/utf8.hpp"
#include "training/records.hpp"

namespace tenslet::models {
namespace {

using Ids = std::vector<std::int32_t>;

/// A long text is tokenized in stretches of about this size.
constexpr std::size_t stretch_bytes = 1 << 18;
/// How far on each side of a cut the text is taken to decide its tokens.
constexpr std::size_t context_bytes = 256;

std::int64_t shared_start(const Ids& a, const Ids& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

std::size_t character_start(std::string_view text, std::size_t at) {
  while (at > 0 && (static_cast<unsigned char>(text[at]) & 0xC0) == 0x80) --at;
  return at;
}

Ids encode_plain(const Tokenizer& tokenizer, std::string_view text) {
  return tokenizer.encode(text, {.add_special_tokens = false});
}

/// A place in a text, and the start of the context before it.
struct Cut {
  std::size_t context;
  std::size_t at;
};

/// One shortly before `near` that no token crosses, where what follows leaves the tokens before it
/// as they are.
Cut find_cut(const Tokenizer& tokenizer, std::string_view text, std::size_t near) {
  const std::size_t start = character_start(text, near - 2 * context_bytes);
  const std::size_t end = character_start(text, near + context_bytes);
  const Ids around = encode_plain(tokenizer, text.substr(start, end - start));
  std::size_t at = character_start(text, near);
  for (; at > near - context_bytes; at = character_start(text, at - 1)) {
    const Ids before = encode_plain(tokenizer, text.substr(start, at - start));
    if (shared_start(before, around) == std::ssize(before)) return {start, at};
  }
  return {at, at};
}

bool is_trained_on(const ChatMessage& message) {
  if (message.role != "assistant") return false;
  const auto fields = nlohmann::json::parse(message.fields, nullptr, false);
  if (!fields.contains("weight") || fields["weight"].is_null()) return true;
  if (fields["weight"] != 0 && fields["weight"] != 1) {
    fail<ArgumentError>("a message's \"weight\" must be 0 or 1");
  }
  return fields["weight"] == 1;
}

void require_utf8(std::string_view what, std::string_view text) {
  if (const std::size_t valid = utf8::valid_length(text); valid < text.size()) {
    fail<ArgumentError>("the {} is not UTF-8, from byte {} on", what, valid + 1);
  }
}

}  // namespace

TokenStream::TokenStream(const Ids& tokens) : records_(std::make_shared<Records>()) {
  records_->append(std::as_bytes(std::span(tokens)));
}

TokenStream::TokenStream(const Tokenizer& tokenizer,
                         const std::function<std::optional<std::string>()>& read)
    : records_(std::make_shared<Records>()) {
  // The text's first tokens are those of a context, and are stored already.
  std::size_t stored = 0;
  const auto store = [&](std::string_view stretch) {
    InterruptScope::poll();
    const Ids ids = encode_plain(tokenizer, stretch);
    records_->append(std::as_bytes(std::span(ids).subspan(std::min(stored, ids.size()))));
  };
  std::string text;
  while (const std::optional<std::string> piece = read()) {
    text += *piece;
    std::string_view rest = text;
    while (rest.size() > stretch_bytes + context_bytes) {
      const Cut cut = find_cut(tokenizer, rest, stretch_bytes);
      store(rest.substr(0, cut.at));
      stored = encode_plain(tokenizer, rest.substr(cut.context, cut.at - cut.context)).size();
      rest.remove_prefix(cut.context);
    }
    text.erase(0, text.size() - rest.size());
  }
  store(text);
}

std::int64_t TokenStream::size() const { return records_->bytes() / 4; }

struct Examples::State {
  struct Example {
    Ids tokens;
    std::vector<bool> is_target;
  };

  void require_room(const Ids& tokens) const {
    if (std::ssize(tokens) - 1 <= max_length) return;
    fail<ArgumentError>("the example needs a length of {}, but {} is {}", tokens.size() - 1,
                        max_length < spec.positions ? "the limit" : "the model's context",
                        max_length);
  }

  void add(const std::vector<Example>& examples) {
    for (const auto& [tokens, is_target] : examples) {
      require_in_vocabulary("training", tokens, spec);
      if (tokens.empty() || std::count(is_target.begin() + 1, is_target.end(), true) == 0) {
        fail<ArgumentError>("the example has no token to learn");
      }
      require_room(tokens);
    }
    for (auto [tokens, is_target] : examples) {
      for (std::size_t at = 0; at < tokens.size(); ++at) {
        if (at == 0 || !is_target[at]) tokens[at] = ~tokens[at];
      }
      records.append(std::as_bytes(std::span(tokens)));
      longest = std::max(longest, std::ssize(tokens) - 1);
    }
  }

  bool is_end(std::int32_t token) const { return std::ranges::count(spec.end_tokens, token) > 0; }

  Tokenizer tokenizer;
  CausalLM::Spec spec;
  std::int64_t max_length;
  Records records{};
  std::int64_t longest = 0;
};

Examples::Examples(const CausalLM& model, const Tokenizer& tokenizer,
                   std::optional<std::int64_t> max_length)
    : state_(new State{tokenizer, model.spec(),
                       std::min(max_length.value_or(INT64_MAX), model.spec().positions)}) {}

void Examples::add_chat(const std::vector<ChatMessage>& messages, std::string_view tools) {
  std::vector<State::Example> examples;
  // From the last turn back, so that an earlier one can join the example whose start it is.
  for (std::vector<ChatMessage> chat = messages; chat.size() > 1; chat.pop_back()) {
    if (!is_trained_on(chat.back())) continue;
    Ids tokens = state_->tokenizer.encode_chat(chat, tools, false);
    const std::int64_t first =
        shared_start(tokens, state_->tokenizer.encode_chat({chat.begin(), chat.end() - 1}, tools));
    // The model never writes what a template puts after the end of the turn.
    const auto end = std::find_if(tokens.begin() + first, tokens.end(),
                                  [&](std::int32_t token) { return state_->is_end(token); });
    if (end != tokens.end()) tokens.erase(end + 1, tokens.end());
    // Each turn renders all those before it, so a chat that is too long must not get far.
    state_->require_room(tokens);

    const std::int64_t length = std::ssize(tokens);
    if (examples.empty() || shared_start(tokens, examples.back().tokens) < length) {
      examples.push_back({std::move(tokens), std::vector<bool>(length)});
    }
    std::fill_n(examples.back().is_target.begin() + first, length - first, true);
  }
  if (examples.empty()) {
    fail<ArgumentError>(
        "the chat has no answer to learn: a later turn with the role \"assistant\"");
  }
  state_->add(examples);
}

void Examples::add_completion(std::string_view prompt, std::string_view completion) {
  Ids tokens = state_->tokenizer.encode(std::string(prompt).append(completion));
  const std::int64_t first = shared_start(tokens, state_->tokenizer.encode(prompt));
  const Ids& ends = state_->spec.end_tokens;
  if (!ends.empty() && (tokens.empty() || !state_->is_end(tokens.back()))) {
    tokens.push_back(ends.front());
  }
  std::vector<bool> is_target(first, false);
  is_target.resize(tokens.size(), true);
  add_tokens(tokens, is_target);
}

void Examples::add_tokens(std::span<const std::int32_t> tokens,
                          const std::vector<bool>& is_target) {
  if (tokens.size() != is_target.size()) {
    fail<ArgumentError>("the example has {} tokens, but says of {} whether they are targets",
                        tokens.size(), is_target.size());
  }
  state_->add({{Ids(tokens.begin(), tokens.end()), is_target}});
}

std::int64_t Examples::size() const { return records().size(); }

std::int64_t Examples::tokens() const { return records().bytes() / 4; }

std::int64_t Examples::longest() const { return state_->longest; }

const Records& Examples::records() const { return state_->records; }

struct LabelledExamples::State {
  void add(std::span<const std::byte> bytes, bool is_picture, const std::string& label) {
    if (label.empty()) fail<ArgumentError>("the label is empty");
    require_utf8("label", label);
    if (records.size() > 0 && is_picture != holds_pictures) {
      fail<ArgumentError>("the examples cannot be both texts and pictures");
    }
    records.append(bytes);
    holds_pictures = is_picture;
    label_of.push_back(&*labels.insert(label).first);
  }

  Records records;
  bool holds_pictures = false;
  std::set<std::string> labels;
  std::vector<const std::string*> label_of;
};

LabelledExamples::LabelledExamples() : state_(std::make_shared<State>()) {}

void LabelledExamples::add_text(std::string_view text, const std::string& label) {
  require_utf8("text", text);
  state_->add(std::as_bytes(std::span(text)), false, label);
}

void LabelledExamples::add_picture(const Picture& picture, const ImageProcessor& processor,
                                   const std::string& label) {
  std::vector<std::uint8_t> resized(processor.side() * processor.side() * 3);
  processor.resize(picture, resized);
  state_->add(std::as_bytes(std::span(resized)), true, label);
}

std::int64_t LabelledExamples::size() const { return records().size(); }

std::vector<std::string> LabelledExamples::labels() const {
  return {state_->labels.begin(), state_->labels.end()};
}

const std::string& LabelledExamples::label_of(std::int64_t example) const {
  if (example < 0 || example >= size()) {
    fail<ArgumentError>("label_of: expected an example in [0, {}), but got {}", size(), example);
  }
  return *state_->label_of[example];
}

bool LabelledExamples::holds_pictures() const { return state_->holds_pictures; }

const Records& LabelledExamples::records() const { return state_->records; }

}  // namespace tenslet::models
