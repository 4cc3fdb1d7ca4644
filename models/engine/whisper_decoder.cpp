#include <functional>
#include <vector>

#include <tenslet/compile.hpp>
#include <tenslet/models/whisper.hpp>

#include "engine/sequence_decoder.hpp"
#include "fail.hpp"
#include "layers/parts.hpp"

namespace tenslet::models {

struct Whisper::Decoder::State {
  explicit State(const Whisper& source)
      : model(source), text(decoder_model()), cross_kv(model.decoder_blocks_->size()) {
    const Shape shape{1, model.config_.encoder.positions, 2 * model.config_.width};
    for (Tensor& layer : cross_kv) layer = empty(shape, model.dtype(), model.device());
  }

  DecoderModel decoder_model() const {
    const WhisperConfig::Stack& stack = model.config_.decoder;
    return {.spec = {.vocabulary = tied_weight(model.words_).size(0),
                     .positions = stack.positions,
                     .layers = std::ssize(*model.decoder_blocks_),
                     .heads = stack.heads,
                     .kv_heads = stack.heads,
                     .head_dim = model.config_.width / stack.heads},
            .dtype = model.dtype(),
            .device = model.device(),
            .hidden_states = std::bind_front(&State::hidden_states, this),
            .logits = std::bind_front(&Whisper::logits, &model)};
  }

  Tensor hidden_states(const Tensor& ids, const KvCache& cache) const {
    return model.decode(ids, {.cache = cache, .inference = true}, cross_kv);
  }

  void fill_cross_kv(const Tensor& features) const {
    const Tensor audio = model.run_encoder(features.unsqueeze(0), {.inference = true});
    const std::vector<nn::Child<>> blocks = model.decoder_blocks_->items();
    for (std::size_t layer = 0; layer < blocks.size(); ++layer) {
      const auto* block = blocks[layer].get_if<TransformerBlock>();
      if (block == nullptr || blocks.size() != cross_kv.size()) {
        fail<UnsupportedError>(
            "listen: the decoder's layers must be TransformerBlocks, and as many as they were when "
            "this Decoder was made. Their children may be of any type");
      }
      cross_kv[layer].copy_(block->cross_kv(audio));
    }
  }

  Whisper model;
  SequenceDecoder text;
  /// Each window overwrites them, so that one compiled step serves all windows.
  std::vector<Tensor> cross_kv;
  bool has_window = false;
  std::function<void(const Tensor&)> encode_window =
      compile([this](const Tensor& features) { fill_cross_kv(features); });
};

Whisper::Decoder::Decoder(const Whisper& model) : state_(std::make_shared<State>(model)) {}

void Whisper::Decoder::listen(const Tensor& features) {
  const WhisperConfig& config = state_->model.config_;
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

DecoderModel Whisper::Decoder::decoder_model() const { return state_->decoder_model(); }

std::int64_t Whisper::Decoder::length() const { return state_->text.length(); }

void Whisper::Decoder::rewind(std::int64_t length) { state_->text.rewind(length); }

}  // namespace tenslet::models
