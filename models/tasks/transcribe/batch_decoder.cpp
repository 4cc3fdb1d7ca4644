#include "tasks/transcribe/batch_decoder.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include <tenslet/indexing.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/shaping.hpp>

#include "fail.hpp"
#include "tasks/transcribe/alignment.hpp"
#include "tasks/transcribe/windows.hpp"

namespace tenslet::models {
namespace {

/// The integers of an alignment are its slot, the three of its extent, and then its tokens.
constexpr std::int64_t alignment_fields = 4;

Tensor detected_tokens(const GenerationConfig& config, Device device) {
  std::vector tokens{config.no_speech()};
  for (const auto& [code, token] : config.languages) tokens.push_back(token);
  return tensor(tokens, {}, device);
}

}  // namespace

BatchDecoder::BatchDecoder(const Whisper& model, Encoder encoder, const GenerationConfig& config,
                           std::int64_t slots)
    : model_(model),
      config_(config),
      device_(model.device()),
      encoder_(std::move(encoder)),
      sequences_(slots),
      filter_(config.rules, model.config().vocabulary, slots, device_),
      // A cache that grew would have each step traced again.
      scheduler_(decoder_model(),
                 {.reserved_tokens = slots * round_up(model.config().decoder.positions, page_size),
                  .max_sequences = slots,
                  .reuse_prefixes = false}),
      cross_kv_(scheduler_.model(), model.config().encoder.positions, slots),
      detected_tokens_(detected_tokens(config, device_)),
      fill_slots_(compile(std::bind_front(&BatchDecoder::fill_slots, this))),
      score_alignment_(compile(std::bind_front(&BatchDecoder::score_alignment, this))),
      uploads_(device_) {}

std::int64_t BatchDecoder::slot_bytes(const Whisper& model) {
  const WhisperConfig& config = model.config();
  const std::int64_t pages =
      pages_for(config.encoder.positions) + pages_for(config.decoder.positions);
  return pages * page_size * config.decoder.layers * 2 * config.width *
         static_cast<std::int64_t>(size_of(model.dtype()));
}

DecoderModel BatchDecoder::decoder_model() {
  DecoderModel model = model_.decoder_model([this](const Tensor& ids, const KvCache& cache) {
    return model_.decode(ids, {.cross_attend = cross_kv_.attention(ids.size(0)), .cache = cache});
  });
  model.rules = [this](const Tensor& logits, const Tensor& last, const Tensor& generated) {
    return filter_(logits, last, generated, timestamps_.get());
  };
  model.on_batch = std::bind_front(&BatchDecoder::load_rows, this);
  // Prompts have four tokens at most, so a prefill would only add kernels and plans.
  model.one_token_per_step = true;
  return model;
}

void BatchDecoder::load_rows(std::span<const Sequence* const> rows) const {
  std::vector<std::int32_t> slots;
  std::vector<std::span<const std::int32_t>> generated;
  for (const Sequence* row : rows) {
    const auto held = std::ranges::find(sequences_, row, [](const auto& own) { return own.get(); });
    slots.push_back(static_cast<std::int32_t>(held - sequences_.begin()));
    generated.push_back(generated_by(*row));
  }
  cross_kv_.load(slots);
  filter_.load(generated);
}

void BatchDecoder::encode(std::span<const std::span<const float>> windows,
                          std::span<const std::int32_t> slots) {
  const NoGradScope no_grad;
  const std::int64_t capacity = model_.config().window_samples();
  padded_.clear();
  for (const std::span<const float> window : windows) {
    padded_.insert(padded_.end(), window.begin(), window.end());
    padded_.resize(padded_.size() + capacity - window.size());
  }
  const auto upload = [&](const auto& values, const Shape& shape) {
    const StreamScope scope(uploads_);
    return tensor(values, shape, device_);
  };
  const Tensor places = upload(std::vector(slots.begin(), slots.end()), {std::ssize(slots)});
  const Tensor samples = upload(padded_, {std::ssize(windows), capacity});
  queued_.push_back(fill_slots_(encoder_(samples), places));
}

/// The start token goes through the layers as their keys and values are made.
Tensor BatchDecoder::fill_slots(const Tensor& audio, const Tensor& slots) const {
  const auto attend = [&](const Tensor& queries, std::int64_t layer) {
    const Tensor kv = model_.cross_kv(audio, layer);
    cross_kv_.write(layer, slots, kv);
    const std::int64_t heads = queries.size(1);
    const Tensor split = kv.reshape({kv.size(0), kv.size(1), 2 * heads, -1}).transpose(1, 2);
    return attention(queries, split.slice(1, 0, heads), split.slice(1, heads));
  };
  const Tensor start = full({audio.size(0), 1}, config_.start, int32, device_);
  const Tensor logits = model_.logits(model_.decode(start, {.cross_attend = attend}).select(1, 0));
  // The last tokens are the timestamps, so a table of another size has no known meaning.
  if (logits.size(1) != model_.config().vocabulary) {
    fail<ArgumentError>("transcribe: the embedding must have the vocabulary's {} rows, but has {}",
                        model_.config().vocabulary, logits.size(1));
  }
  return index_select(log_softmax(logits.to(float32)), 1, detected_tokens_);
}

std::vector<BatchDecoder::Detection> BatchDecoder::detections() {
  std::vector<Detection> found;
  const std::int64_t width = detected_tokens_.numel();
  for (const Tensor& batch : std::exchange(queued_, {})) {
    const std::vector<float> rows = batch.to_vector<float>();
    for (auto row = rows.begin(); row != rows.end(); row += width) {
      found.push_back({.no_speech_probability = std::exp(row[0]), .language = {"en", 1}});
      if (config_.languages.empty()) continue;
      const auto best = std::max_element(row + 1, row + width);
      found.back().language = {std::next(config_.languages.begin(), best - row - 1)->first,
                               std::exp(*best)};
    }
  }
  return found;
}

void BatchDecoder::start(std::int32_t slot, const std::vector<std::int32_t>& prompt,
                         double temperature, bool scored) {
  const CausalLM::Spec& spec = scheduler_.model().spec;
  const Request request{
      .prompt = prompt,
      .max_tokens = std::min(spec.positions - std::ssize(prompt), config_.max_tokens),
      .stop_tokens = {config_.rules.end},
      .sampling = {.temperature = temperature},
      .logprobs = scored ? std::optional<std::int64_t>(0) : std::nullopt};
  sequences_[slot] = std::make_shared<Sequence>(request, spec);
  scheduler_.add(sequences_[slot]);
}

std::vector<std::int64_t> BatchDecoder::align(std::int32_t slot, std::vector<std::int32_t> prompt,
                                              std::span<const std::int32_t> text,
                                              std::int64_t length) {
  const NoGradScope no_grad;
  // The row of the prompt's last token is the one that foretells the text's first.
  const std::int64_t first = std::ssize(prompt) - 1;
  const std::int64_t rows = std::ssize(text) + 1;
  const std::int64_t frames = std::max<std::int64_t>(length / samples_per_timestamp, 1);
  std::vector integers{slot};
  for (const std::int64_t value : {first, rows, frames}) {
    integers.push_back(static_cast<std::int32_t>(value));
  }
  prompt.insert(prompt.end(), text.begin(), text.end());
  // Each length needs a plan, and what follows the text changes nothing in it.
  prompt.resize(std::min(round_up(first + rows, page_size), model_.config().decoder.positions));
  integers.insert(integers.end(), prompt.begin(), prompt.end());

  const Tensor scores = score_alignment_(tensor(integers, {}, device_));
  const std::vector<float> all = scores.to_vector<float>();
  std::vector<float> wanted;
  for (std::int64_t row = first; row < first + rows; ++row) {
    std::copy_n(all.begin() + row * scores.size(1), frames, std::back_inserter(wanted));
  }
  std::vector<std::int64_t> times = warp(wanted, frames);
  for (std::int64_t& time : times) time *= samples_per_timestamp;
  return times;
}

Tensor BatchDecoder::score_alignment(const Tensor& integers) const {
  std::vector<Tensor> weights;
  const auto attend = [&](const Tensor& queries, std::int64_t layer) {
    const auto [keys, values] = cross_kv_.read(layer, integers.slice(0, 0, 1));
    const double scale = 1 / std::sqrt(static_cast<double>(queries.size(3)));
    for (const AlignmentHead& head : config_.alignment_heads) {
      if (head.layer != layer) continue;
      const auto own = [&](const Tensor& x) { return x.select(0, 0).select(0, head.head); };
      weights.push_back(softmax(linear(own(queries).to(float32), own(keys).to(float32)) * scale));
    }
    return attention(queries, keys, values);
  };
  model_.decode(integers.slice(0, alignment_fields), {.cross_attend = attend});
  return alignment_scores(stack(weights), integers.slice(0, 1, alignment_fields),
                          config_.median_filter_width);
}

}  // namespace tenslet::models
