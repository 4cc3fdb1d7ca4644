// What all the tasks on texts do between their tokens and their results: they pack a chunk's
// sequences into batches, and replay a compiled model on each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/models/text_encoder.hpp>
#include <tenslet/models/text_job.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "layers/pooling.hpp"
#include "tasks/batches.hpp"
#include "tasks/pipeline.hpp"
#include "tasks/rerun_alone.hpp"

namespace tenslet::models {

/// What the model reads at once: a text, a pair of them, or a window of a long one.
struct TokenSequence {
  Tokens tokens;
  /// How many at its start are left out of pooling.
  std::int64_t unpooled = 0;
  /// Its batch in the chunk, and its first row in that batch's result.
  std::size_t batch = 0;
  std::int64_t row = 0;
  /// Those rows, once they have been computed.
  std::span<const float> values{};
};

using TokenSequences = std::vector<TokenSequence>;

/// Many threads may use one at once.
class TextRunner {
 public:
  /// Gives float32 [rows * texts in a row, values], or for each token [rows, length, values].
  using Forward = std::function<Tensor(const EncoderInput&, const TextSpans&)>;

  struct Model {
    nn::Child<Network> network;
    TextEncoder::Spec spec;
    Forward forward;
    bool per_token = false;
  };

  /// `max_length` is by default the tokenizer's, and never past the model's positions.
  TextRunner(Model model, Tokenizer tokenizer, std::optional<std::int64_t> max_length,
             std::optional<std::int64_t> batch_tokens);

  /// Throws what the options would cause later, before anything is read or downloaded.
  static void require_valid(const TextModelOptions& options);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  std::int64_t max_length() const { return max_length_; }

  /// A text or a pair, cut to `max_length`, as its only sequence.
  TokenSequences tokenize(std::string_view text, std::optional<std::string_view> pair = {}) const;

  /// On any thread, `split(text)` gives a text's sequences, and `finish(text, sequences)` the value
  /// that their `values` stand for. `task` starts the message of an error. `Text` views a text, or
  /// a pair of them.
  template <class Text, class Value, class Split, class Finish>
  void run(std::string_view task, Job<Text, TextResult<Value>>& job, const Split& split,
           const Finish& finish) const;

 private:
  /// A chunk's texts, on their way through the model.
  class Batches {
   public:
    Batches(const TextRunner& runner, std::size_t texts, std::int64_t budget)
        : runner_(runner), budget_(budget), texts_(texts) {}

    /// Throws ArgumentError if the model cannot read one of them.
    void add(std::size_t at, TokenSequences sequences);
    void pack();
    std::vector<Tensor> submit();
    /// Throws Error if a value is not finite, and then a SharedFault if texts share its rows.
    TokenSequences take(std::size_t at, Downloaded values);

   private:
    const TextRunner& runner_;
    std::int64_t budget_;
    std::vector<TokenSequences> texts_;
    std::vector<Batch> batches_;
    /// For each batch, all that is uploaded.
    std::vector<std::vector<std::int32_t>> inputs_;
    DType dtype_ = float32;
    std::int64_t values_in_row_ = 0;
  };

  /// Throws ArgumentError in training mode.
  Device device_for(std::string_view task) const;
  std::int64_t batch_tokens(Device device) const;
  ChunkLimits limits(Device device) const;

  Model model_;
  Tokenizer tokenizer_;
  std::int64_t max_length_;
  std::optional<std::int64_t> batch_tokens_;
  /// Takes a batch's input, and its rows, length and slots.
  std::function<Tensor(const Tensor&, std::int64_t, std::int64_t, std::int64_t)> compiled_;
};

/// The job behind a task's form for lists.
template <class Value>
ListJob<std::string_view, TextResult<Value>> list_job(
    std::string item, const std::vector<std::string>& texts,
    std::function<void(std::size_t, TextResult<Value>)> output) {
  return {std::move(item), texts.size(),
          [&texts](std::size_t at) { return std::string_view(texts[at]); }, std::move(output)};
}

/// The positions of the flags that are set. They are not bool, which threads cannot write at once.
std::vector<std::int64_t> positions_of(const std::vector<char>& flags);

template <class Text, class Value, class Split, class Finish>
void TextRunner::run(std::string_view task, Job<Text, TextResult<Value>>& job, const Split& split,
                     const Finish& finish) const {
  class TextStages final : public Stages<Text, TextResult<Value>> {
   public:
    TextStages(Batches batches, std::size_t size, const Split& split_text, const Finish& conclude)
        : batches_(std::move(batches)), texts_(size), split_(split_text), finish_(conclude) {}

    void prepare(std::size_t at, Text text) override {
      texts_[at] = text;
      batches_.add(at, split_(text));
    }
    void pack() override { batches_.pack(); }
    std::vector<Tensor> submit() override { return batches_.submit(); }
    TextResult<Value> finish(std::size_t at, Downloaded values) override {
      const TokenSequences sequences = batches_.take(at, values);
      TextResult<Value> result{.value = finish_(texts_[at], sequences)};
      for (const TokenSequence& sequence : sequences) {
        result.tokens += std::ssize(sequence.tokens.ids);
        result.truncated |= sequence.tokens.truncated;
      }
      return result;
    }

   private:
    Batches batches_;
    std::vector<Text> texts_;
    const Split& split_;
    const Finish& finish_;
  };

  const Device device = device_for(task);
  const auto make_stages = [&](std::size_t size) {
    return std::make_unique<TextStages>(Batches(*this, size, batch_tokens(device)), size, split,
                                        finish);
  };
  RerunAlone isolated(job, make_stages);
  run_job(isolated, limits(device), device, make_stages);
}

}  // namespace tenslet::models
