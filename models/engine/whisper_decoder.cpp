#include "engine/whisper_decoder.hpp"

#include <functional>
#include <utility>
#include <vector>

#include <tenslet/compile.hpp>

#include "engine/sequence_decoder.hpp"
#include "fail.hpp"
#include "layers/parts.hpp"

namespace tenslet::models {

WhisperPasses::WhisperPasses(const Whisper& model)
    : model_(model), layers_(std::ssize(*model.decoder_blocks_)) {}

Tensor WhisperPasses::encode(const Tensor& features) const {
  return model_.run_encoder(features, {.inference = true});
}

Tensor WhisperPasses::cross_kv(const Tensor& audio, std::int64_t layer) const {
  const std::vector<nn::Child<>> blocks = model_.decoder_blocks_->items();
  const auto* block =
      std::ssize(blocks) == layers_ ? blocks[layer].get_if<TransformerBlock>() : nullptr;
  if (block == nullptr) {
    fail<UnsupportedError>(
        "listen: the decoder's layers must be TransformerBlocks, and as many as they were when "
        "this Decoder was made. Their children may be of any type");
  }
  return block->cross_kv(audio);
}

Tensor WhisperPasses::decode(const Tensor& ids, BlockContext context,
                             std::span<const Tensor> cross_kv) const {
  context.inference = true;
  return model_.decode(ids, context, cross_kv);
}

DecoderModel WhisperPasses::decoder_model(HiddenStates hidden_states) const {
  const WhisperConfig::Stack& stack = config().decoder;
  return {.spec = {.vocabulary = tied_rows(model_.words_),
                   .positions = stack.positions,
                   .layers = layers_,
                   .heads = stack.heads,
                   .kv_heads = stack.heads,
                   .head_dim = config().width / stack.heads},
          .dtype = model_.dtype(),
          .device = model_.device(),
          .hidden_states = std::move(hidden_states),
          .logits = std::bind_front(&WhisperPasses::logits, this)};
}

struct Whisper::Decoder::State {
  explicit State(const Whisper& source)
      : model(source),
        text(model.decoder_model(std::bind_front(&State::hidden_states, this))),
        cross_kv(model.layers()) {
    const Shape shape{1, source.config().encoder.positions, 2 * source.config().width};
    for (Tensor& layer : cross_kv) layer = empty(shape, source.dtype(), source.device());
  }

  Tensor hidden_states(const Tensor& ids, const KvCache& cache) const {
    return model.decode(ids, {.cache = cache}, cross_kv);
  }

  void fill_cross_kv(const Tensor& features) const {
    const Tensor audio = model.encode(features.unsqueeze(0));
    for (std::int64_t layer = 0; layer < model.layers(); ++layer) {
      cross_kv[layer].copy_(model.cross_kv(audio, layer));
    }
  }

  WhisperPasses model;
  SequenceDecoder text;
  /// Each window overwrites them, so that one compiled step serves all windows.
  std::vector<Tensor> cross_kv;
  bool has_window = false;
  std::function<void(const Tensor&)> encode_window =
      compile([this](const Tensor& features) { fill_cross_kv(features); });
};

Whisper::Decoder::Decoder(const Whisper& model) : state_(std::make_shared<State>(model)) {}

void Whisper::Decoder::listen(const Tensor& features) {
  const WhisperConfig& config = state_->model.config();
  if (features.shape() != Shape{config.mel_bands, config.window_frames()}) {
    fail<ArgumentError>("listen: expected features [{}, {}], but got {}", config.mel_bands,
                        config.window_frames(), to_string(features.shape()));
  }
  const NoGradScope no_grad;
  state_->encode_window(features);
  state_->has_window = true;
  rewind();
}

Tensor Whisper::Decoder::feed(std::span<const std::int32_t> tokens) {
  if (!state_->has_window) fail<ArgumentError>("feed: the decoder must listen first");
  return state_->text.feed(tokens);
}

std::int64_t Whisper::Decoder::length() const { return state_->text.length(); }

void Whisper::Decoder::rewind(std::int64_t length) { state_->text.rewind(length); }

}  // namespace tenslet::models
