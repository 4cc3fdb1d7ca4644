// What a Trainer learns from. Past a few megabytes, the contents lie in a temporary file, in the
// folder that TMPDIR names. Each class is a handle, and an `add` that throws has added nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/image_processor.hpp>
#include <tenslet/models/tokenizer.hpp>

namespace tenslet::models {

class Records;

/// One long text, in which every token is a target.
class TENSLET_API TokenStream {
 public:
  TokenStream(const std::vector<std::int32_t>& tokens);
  /// Of the text whose pieces `read` gives until it gives nothing, with no special tokens added.
  /// The pieces may end anywhere. Throws ArgumentError if the text is not UTF-8.
  TokenStream(const Tokenizer& tokenizer, const std::function<std::optional<std::string>()>& read);

  std::int64_t size() const;

  /// For the library's own use.
  const Records& records() const { return *records_; }

 private:
  std::shared_ptr<Records> records_;
};

/// Texts that stand alone, of which only some tokens are targets. Each `add` throws ArgumentError
/// if its example has no target, or is too long. None is ever cut.
class TENSLET_API Examples {
 public:
  /// An example may have `max_length` tokens before its last, by default the model's positions.
  Examples(const CausalLM& model, const Tokenizer& tokenizer,
           std::optional<std::int64_t> max_length = {});

  /// A chat, through the template. The targets are the assistant's turns, each up to its end token,
  /// but for one that opens the chat or has a "weight" of 0. If the template writes a turn in
  /// another way once others follow it, that turn becomes an example of its own, as the model would
  /// see it.
  void add_chat(const std::vector<ChatMessage>& messages, std::string_view tools = {});
  /// With no template. The targets are the completion, and the model's end token after it.
  void add_completion(std::string_view prompt, std::string_view completion);
  /// The first token is never a target.
  void add_tokens(std::span<const std::int32_t> tokens, const std::vector<bool>& is_target);

  std::int64_t size() const;
  std::int64_t tokens() const;
  /// The least `TrainerOptions::length` that holds every example.
  std::int64_t longest() const;

  /// For the library's own use. A token that is no target is stored as its complement.
  const Records& records() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Texts or pictures, each with one label.
class TENSLET_API LabelledExamples {
 public:
  LabelledExamples();

  /// These throw ArgumentError if the label is empty, if a text or a label is not UTF-8, or if the
  /// examples so far are of the other kind. A picture is kept as the processor resizes it.
  void add_text(std::string_view text, const std::string& label);
  void add_picture(const Picture& picture, const ImageProcessor& processor,
                   const std::string& label);

  std::int64_t size() const;
  /// Each once, in alphabetical order.
  std::vector<std::string> labels() const;
  const std::string& label_of(std::int64_t example) const;
  bool holds_pictures() const;

  /// For the library's own use.
  const Records& records() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// The checkpoint of a classifier for these labels, for TextClassifier or ImageClassifier to load.
/// It is that of an encoder or a network of pictures under a new, random head, unless the source
/// has just these labels already. Throws ArgumentError for fewer than two, and UnsupportedError for
/// a model of another kind.
TENSLET_API Checkpoint with_labels(const Checkpoint& source,
                                   const std::vector<std::string>& labels);

}  // namespace tenslet::models
