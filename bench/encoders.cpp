// The encoders of the models that `load` gives, with random weights.
#include <algorithm>

#include <tenslet/models/bert.hpp>
#include <tenslet/models/whisper.hpp>
#include <tenslet/tenslet.hpp>

#include "workload.hpp"

namespace tenslet::bench {
namespace {

struct Sizes {
  explicit Sizes(const Row& row)
      : layers(row.sizes[0]),
        width(row.sizes[1]),
        heads(row.sizes[2]),
        batch(row.sizes[3]),
        length(row.sizes[4]) {}

  /// Of the blocks, for one token.
  double token_flops() const {
    return static_cast<double>(layers * width) * static_cast<double>(24 * width + 4 * length);
  }
  double tokens() const { return static_cast<double>(batch) * static_cast<double>(length); }

  std::int64_t layers;
  std::int64_t width;
  std::int64_t heads;
  std::int64_t batch;
  std::int64_t length;
};

/// Matrices start as in transformers. Biases and norms get noise, so that a check would miss none.
void randomize(const nn::Module& model) {
  const NoGradScope no_grad;
  for (const Tensor& parameter : model.parameters()) {
    const Tensor noise = randn(parameter.shape(), float32, parameter.device());
    parameter.copy_(parameter.rank() > 1 ? 0.02 * noise : parameter.to(float32) + 0.05 * noise);
  }
}

/// False at padding. The texts' lengths fall evenly from the whole length towards half of it.
Tensor padding_mask(const Sizes& sizes, Device device) {
  std::vector<std::int32_t> keep;
  for (std::int64_t text = 0; text < sizes.batch; ++text) {
    const std::int64_t padding = text * sizes.length / (2 * sizes.batch);
    keep.insert(keep.end(), sizes.length - padding, 1);
    keep.insert(keep.end(), padding, 0);
  }
  return tensor(keep, Shape{sizes.batch, sizes.length}, device).to(bool_);
}

}  // namespace

Workload bert_workload(const Row& row) {
  const Sizes sizes(row);
  const models::BertConfig config{.positions = std::max(sizes.length, std::int64_t{512}),
                                  .width = sizes.width,
                                  .layers = sizes.layers,
                                  .heads = sizes.heads,
                                  .hidden = 4 * sizes.width};
  models::Bert model(config, {.dtype = row.dtype, .device = row.device});
  model.eval();
  randomize(model);
  if (row.kind == Kind::fp8_bert) model.to_fp8();

  const Shape shape{sizes.batch, sizes.length};
  const auto keep = [sizes, device = row.device] { return padding_mask(sizes, device); };
  // Token 0 is the padding's.
  const auto ids = [=, device = row.device] {
    const Tensor drawn = rand(shape, float32, device) * static_cast<double>(config.vocabulary - 1);
    return drawn.to(int32) * keep().to(int32);
  };
  const double unread_words =
      std::max(static_cast<double>(config.vocabulary) - sizes.tokens(), 0.0);
  return {
      .inputs =
          {{.name = "ids", .shape = shape, .samples = {sampled_items}, .dtype = int32, .make = ids},
           {.name = "keep",
            .shape = shape,
            .samples = {sampled_items},
            .dtype = bool_,
            .make = keep}},
      .result = {"result", {sizes.batch, sizes.length, sizes.width}, {sampled_items}},
      .weights = model.state_dict(),
      .flops = sizes.tokens() * sizes.token_flops(),
      .call =
          [model](const std::vector<Tensor>& in) {
            const NoGradScope no_grad;
            return model(in[0], in[1]);
          },
      .unread_bytes = unread_words * static_cast<double>(sizes.width) *
                      static_cast<double>(size_of(row.dtype))};
}

Workload whisper_encoder_workload(const Row& row) {
  const Sizes sizes(row);
  const models::WhisperConfig config{
      .width = sizes.width,
      .encoder = {sizes.length, sizes.layers, sizes.heads, 4 * sizes.width},
      .decoder = {.positions = 1, .layers = 1, .heads = sizes.heads}};
  models::Whisper model(config, {.dtype = row.dtype, .device = row.device});
  model.eval();
  randomize(model);
  NamedTensors weights = model.state_dict();
  std::erase_if(weights, [](const auto& entry) { return !entry.first.starts_with("encoder."); });

  // Both convolutions have three taps, and the first sees two frames for each token.
  const auto filter_flops =
      static_cast<double>(6 * sizes.width * (2 * config.mel_bands + sizes.width));
  return {
      .inputs = {{"features", {sizes.batch, config.mel_bands, 2 * sizes.length}, {sampled_items}}},
      .result = {"result", {sizes.batch, sizes.length, sizes.width}, {sampled_items}},
      .weights = weights,
      .flops = sizes.tokens() * (sizes.token_flops() + filter_flops),
      .call = [model](const std::vector<Tensor>& in) {
        const NoGradScope no_grad;
        return model.encode(in[0]);
      }};
}

}  // namespace tenslet::bench
