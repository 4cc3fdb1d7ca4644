#include "tasks/text_runner.hpp"

#include <algorithm>

#include <tenslet/compile.hpp>
#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"

namespace tenslet::models {
namespace {

/// A batch is uploaded as one int32 vector: these, each [rows, length],
enum TokenField : std::uint8_t { id_field, position_field, type_field, text_field, token_fields };
/// and then the members of its TextSpans, each [rows, slots].
enum SpanField : std::uint8_t { start_field, first_field, end_field, span_fields };

struct Layout {
  std::int64_t rows;
  std::int64_t length;
  std::int64_t slots;

  std::int64_t offset(TokenField field) const { return field * rows * length; }
  std::int64_t offset(SpanField field) const { return offset(token_fields) + field * rows * slots; }
};

void write_sequence(const TokenSequence& sequence, const Batch::Place& place, const Layout& layout,
                    std::optional<std::int32_t> padding_id, std::vector<std::int32_t>& input) {
  const auto tokens = [&](TokenField field) {
    return input.begin() + layout.offset(field) + place.row * layout.length + place.column;
  };
  const auto set_span = [&](SpanField field, std::int64_t count) {
    input[layout.offset(field) + place.row * layout.slots + place.slot] =
        static_cast<std::int32_t>(place.column + count);
  };
  const std::vector<std::int32_t>& ids = sequence.tokens.ids;
  std::ranges::copy(ids, tokens(id_field));
  std::ranges::copy(sequence.tokens.type_ids, tokens(type_field));
  std::int32_t next = 0;
  auto position = tokens(position_field);
  for (const std::int32_t id : ids) *position++ = id == padding_id ? -1 : next++;
  // Padding is text 0.
  std::fill_n(tokens(text_field), ids.size(), static_cast<std::int32_t>(place.slot + 1));
  set_span(start_field, 0);
  set_span(first_field, sequence.unpooled);
  set_span(end_field, std::ssize(ids));
}

Tensor run_batch(const TextRunner::Model& model, const Tensor& input, const Layout& layout) {
  const auto part = [&](auto field, std::int64_t columns) {
    const std::int64_t start = layout.offset(field);
    return input.slice(0, start, start + layout.rows * columns).reshape({layout.rows, columns});
  };
  // A mask that is the same for every query is the cheaper one.
  const Tensor texts = part(text_field, layout.length).unsqueeze(1);
  const Tensor keys = texts.unsqueeze(2);
  EncoderInput tokens{.ids = part(id_field, layout.length),
                      .positions = part(position_field, layout.length),
                      .mask = layout.slots == 1 ? keys > 0 : keys == texts.unsqueeze(3)};
  if (model.spec.token_types > 1) tokens.token_types = part(type_field, layout.length);
  const NoGradScope no_grad;
  return model
      .forward(tokens, {.start = part(start_field, layout.slots),
                        .first = part(first_field, layout.slots),
                        .end = part(end_field, layout.slots)})
      .contiguous();
}

void require_below(const std::vector<std::int32_t>& ids, std::int64_t count, const char* kind) {
  if (const std::int32_t largest = std::ranges::max(ids); largest >= count) {
    fail<ArgumentError>("it has {} {}, but the model knows only {}", kind, largest, count);
  }
}

}  // namespace

TextRunner::TextRunner(Model model, Tokenizer tokenizer, std::optional<std::int64_t> max_length,
                       std::optional<std::int64_t> batch_tokens)
    : model_(std::move(model)),
      tokenizer_(std::move(tokenizer)),
      max_length_(
          std::min(model_.spec.positions,
                   max_length.value_or(tokenizer_.stated_max_length().value_or(INT64_MAX)))),
      batch_tokens_(batch_tokens),
      compiled_(compile([model = model_](const Tensor& input, std::int64_t rows,
                                         std::int64_t length, std::int64_t slots) {
        return run_batch(model, input, {rows, length, slots});
      })) {}

void TextRunner::require_valid(const TextModelOptions& options) {
  if (options.batch_tokens.value_or(1) < 1) {
    fail<ArgumentError>("expected a positive batch_tokens, but got {}", *options.batch_tokens);
  }
  describe(options.device);
}

TokenSequences TextRunner::tokenize(std::string_view text,
                                    std::optional<std::string_view> pair) const {
  const EncodeOptions options{.max_length = max_length_};
  TokenSequences sequences(1);
  sequences[0].tokens =
      pair ? tokenizer_.tokenize(text, *pair, options) : tokenizer_.tokenize(text, options);
  return sequences;
}

Device TextRunner::device_for(std::string_view task) const {
  if (model_.network->is_training()) {
    fail<ArgumentError>("{}: the model is in training mode; call its eval() first", task);
  }
  return model_.network->device();
}

// On two cores, MiniLM in int8 measured 7% faster with 4,096 than with 8,192, and no faster below.
// The size must not follow the threads: a text's place in a row sets the order of attention's sums.
std::int64_t TextRunner::batch_tokens(Device device) const {
  if (device.kind() == DeviceKind::cpu) return batch_tokens_.value_or(4096);
  return batch_tokens_.value_or(device.kind() == DeviceKind::cuda ? 16384 : 8192);
}

// At about four bytes to a token, a chunk is eight batches, of which only the last is not full.
// WebGPU takes four, so that its results come sooner.
ChunkLimits TextRunner::limits(Device device) const {
  const auto tokens =
      static_cast<std::size_t>(std::min<std::int64_t>(batch_tokens(device), 1 << 20));
  return {.items = 8192, .bytes = tokens * (device.kind() == DeviceKind::webgpu ? 16 : 32)};
}

void TextRunner::Batches::add(std::size_t at, TokenSequences sequences) {
  const TextEncoder::Spec& spec = runner_.model_.spec;
  for (const TokenSequence& sequence : sequences) {
    const Tokens& tokens = sequence.tokens;
    if (std::ssize(tokens.ids) <= sequence.unpooled) fail<ArgumentError>("it has no tokens");
    require_below(tokens.ids, spec.vocabulary, "token");
    if (spec.token_types > 1) require_below(tokens.type_ids, spec.token_types, "token type");
  }
  texts_[at] = std::move(sequences);
}

void TextRunner::Batches::pack() {
  const Model& model = runner_.model_;
  std::vector<TokenSequence*> sequences;
  std::vector<std::int64_t> lengths;
  for (TokenSequences& text : texts_) {
    for (TokenSequence& sequence : text) {
      sequences.push_back(&sequence);
      lengths.push_back(std::ssize(sequence.tokens.ids));
    }
  }
  batches_ = plan_batches(lengths, budget_, model.spec.width);
  for (const Batch& batch : batches_) {
    const Layout layout{batch.rows, batch.length, batch.slots};
    std::vector<std::int32_t>& input = inputs_.emplace_back(layout.offset(span_fields));
    for (const Batch::Place& place : batch.places) {
      TokenSequence& sequence = *sequences[place.sequence];
      write_sequence(sequence, place, layout, model.spec.padding_id, input);
      sequence.batch = inputs_.size() - 1;
      sequence.row = model.per_token ? place.row * batch.length + place.column
                                     : place.row * batch.slots + place.slot;
    }
  }
}

std::vector<Tensor> TextRunner::Batches::submit() {
  const Network& network = *runner_.model_.network;
  const Device device = network.device();
  dtype_ = network.dtype();
  std::vector<Tensor> results;
  for (std::size_t at = 0; at < batches_.size(); ++at) {
    // Only the CPU computes here. Python's check takes the GIL, which would starve a GPU.
    if (at > 0 && device.kind() == DeviceKind::cpu) InterruptScope::poll();
    const Batch& batch = batches_[at];
    results.push_back(
        runner_.compiled_(tensor(inputs_[at], {}, device), batch.rows, batch.length, batch.slots));
    values_in_row_ = results.back().size(-1);
  }
  inputs_.clear();
  return results;
}

TokenSequences TextRunner::Batches::take(std::size_t at, Downloaded values) {
  TokenSequences sequences = std::move(texts_[at]);
  for (TokenSequence& sequence : sequences) {
    const std::int64_t rows = runner_.model_.per_token ? std::ssize(sequence.tokens.ids) : 1;
    sequence.values =
        values[sequence.batch].subspan(sequence.row * values_in_row_, rows * values_in_row_);
    try {
      require_finite(sequence.values, dtype_);
    } catch (const Error& error) {
      if (batches_[sequence.batch].slots == 1) throw;
      throw SharedFault(error.what());
    }
  }
  return sequences;
}

std::vector<std::int64_t> positions_of(const std::vector<char>& flags) {
  std::vector<std::int64_t> positions;
  for (std::int64_t at = 0; at < std::ssize(flags); ++at) {
    if (flags[at] != 0) positions.push_back(at);
  }
  return positions;
}

}  // namespace tenslet::models
