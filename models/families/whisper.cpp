#include <algorithm>

#include <tenslet/compile.hpp>
#include <tenslet/models/whisper.hpp>

#include "engine/cached_decoder.hpp"
#include "fail.hpp"

namespace tenslet::models {
namespace {

const WhisperConfig& checked(const WhisperConfig& config) {
  for (const WhisperConfig::Stack& stack : {config.encoder, config.decoder}) {
    const std::int64_t least = std::min({config.vocabulary, config.mel_bands, config.width,
                                         stack.positions, stack.layers, stack.heads, stack.hidden});
    if (least < 1 || config.width % stack.heads != 0) {
      fail<ArgumentError>(
          "Whisper: expected positive sizes, and heads that divide the width, but the least is {}, "
          "with {} heads and a width of {}",
          least, stack.heads, config.width);
    }
  }
  return config;
}

nn::Conv1d filters(std::int64_t in, std::int64_t out, std::int64_t stride, const nn::Init& init) {
  return nn::Conv1d({.in = in, .out = out, .size = 3, .stride = stride, .padding = 1}, init);
}

}  // namespace

Whisper::Whisper(const WhisperConfig& config, const nn::Init& init)
    : config_(checked(config)),
      first_filters_(add_module("encoder.conv1", filters(config.mel_bands, config.width, 1, init))),
      second_filters_(add_module("encoder.conv2", filters(config.width, config.width, 2, init))),
      audio_positions_(add_module("encoder.embed_positions",
                                  nn::Embedding({config.encoder.positions, config.width}, init))),
      encoder_norm_(add_module("encoder.layer_norm", nn::LayerNorm({config.width}, init))),
      words_(add_module("decoder.embed_tokens",
                        nn::Embedding({config.vocabulary, config.width}, init))),
      text_positions_(add_module("decoder.embed_positions",
                                 nn::Embedding({config.decoder.positions, config.width}, init))),
      decoder_norm_(add_module("decoder.layer_norm", nn::LayerNorm({config.width}, init))) {
  const std::int64_t width = config.width;
  const nn::EncoderBlock::Options encoder_block{.width = width,
                                                .heads = config.encoder.heads,
                                                .hidden = config.encoder.hidden,
                                                .gelu = config.gelu};
  for (std::int64_t layer = 0; layer < config.encoder.layers; ++layer) {
    encoder_blocks_.push_back(
        add_module(fmt::format("encoder.layers.{}", layer), nn::EncoderBlock(encoder_block, init)));
  }
  for (std::int64_t layer = 0; layer < config.decoder.layers; ++layer) {
    const std::string block = fmt::format("decoder.layers.{}.", layer);
    const auto norm = [&](const char* name) {
      return add_module(block + name, nn::LayerNorm({width}, init));
    };
    const auto dense = [&](const char* name, std::int64_t in, std::int64_t out) {
      return add_module(block + name, nn::Linear({.in = in, .out = out}, init));
    };
    decoder_blocks_.push_back({
        .text_norm = norm("self_attn_layer_norm"),
        .text_packed = dense("self_attn.qkv_proj", width, 3 * width),
        .text_out = dense("self_attn.out_proj", width, width),
        .audio_norm = norm("encoder_attn_layer_norm"),
        .audio_queries = dense("encoder_attn.q_proj", width, width),
        .audio_keys_and_values = dense("encoder_attn.kv_proj", width, 2 * width),
        .audio_out = dense("encoder_attn.out_proj", width, width),
        .network_norm = norm("final_layer_norm"),
        .up = dense("fc1", width, config.decoder.hidden),
        .down = dense("fc2", config.decoder.hidden, width),
    });
  }
}

Tensor Whisper::encode(const Tensor& features) const {
  if (features.rank() != 3 || features.size(1) != config_.mel_bands ||
      features.size(2) != config_.window_frames()) {
    fail<ArgumentError>("Whisper: expected features [batch, {}, {}], but got {}", config_.mel_bands,
                        config_.window_frames(), to_string(features.shape()));
  }
  const Tensor& positions = audio_positions_.weight();
  const Tensor fine = gelu(first_filters_(features.to(positions.dtype())));
  // A convolution's result is channels-last, so the transpose moves nothing.
  Tensor x = (gelu(second_filters_(fine)) + positions.T()).transpose(1, 2);
  for (const nn::EncoderBlock& block : encoder_blocks_) x = block(x);
  return encoder_norm_(x);
}

Tensor Whisper::operator()(const Tensor& features, const Tensor& ids) const {
  if (ids.rank() != 2 || features.rank() != 3 || ids.size(0) != features.size(0) ||
      ids.size(1) > config_.decoder.positions) {
    fail<ArgumentError>(
        "Whisper: expected features [batch, {}, {}] and ids [batch, at most {}], but got {} and {}",
        config_.mel_bands, config_.window_frames(), config_.decoder.positions,
        to_string(features.shape()), to_string(ids.shape()));
  }
  const auto attend = [&](std::int64_t, const Tensor& packed) {
    return attend_by_head(packed.slice(2, 0, config_.width), packed.slice(2, config_.width),
                          config_.decoder.heads, {.causal = Causal::top_left});
  };
  const Tensor x = words_(ids) + text_positions_.weight().slice(0, 0, ids.size(1));
  return logits(transform(x, attend, hear(features)));
}

std::vector<Tensor> Whisper::hear(const Tensor& features) const {
  const Tensor audio = encode(features);
  std::vector<Tensor> heard;
  heard.reserve(decoder_blocks_.size());
  for (const Block& block : decoder_blocks_) heard.push_back(block.audio_keys_and_values(audio));
  return heard;
}

Tensor Whisper::transform(Tensor x, const Attend& attend, const std::vector<Tensor>& heard) const {
  for (std::int64_t layer = 0; layer < config_.decoder.layers; ++layer) {
    const Block& block = decoder_blocks_[layer];
    x = x + block.text_out(attend(layer, block.text_packed(block.text_norm(x))));
    const Tensor queries = block.audio_queries(block.audio_norm(x));
    x = x + block.audio_out(attend_by_head(queries, heard[layer], config_.decoder.heads));
    x = x + block.down(gelu(block.up(block.network_norm(x)), config_.gelu));
  }
  return x;
}

Tensor Whisper::logits(const Tensor& hidden) const {
  return linear(decoder_norm_(hidden), words_.weight());
}

struct Whisper::Decoder::State {
  State(const Whisper& source, const WhisperConfig& config, const Tensor& words)
      : model(source),
        text({config.vocabulary, config.decoder.positions, config.width, config.decoder.layers,
              config.decoder.heads},
             words.dtype(), words.device(), std::bind_front(&State::next, this)) {
    for (std::int64_t layer = 0; layer < config.decoder.layers; ++layer) {
      heard.push_back(
          empty({1, config.encoder.positions, 2 * config.width}, words.dtype(), words.device()));
    }
  }

  Tensor next(const Tensor& ids, const Tensor& positions, const Attend& attend) const {
    const Tensor x = model.words_(ids) + model.text_positions_(positions);
    return model.logits(model.transform(x, attend, heard).slice(0, -1));
  }

  Whisper model;
  CachedDecoder text;
  /// Each window overwrites them, so that one compiled step serves all windows.
  std::vector<Tensor> heard;
  bool has_heard = false;
  std::function<void(const Tensor&)> listen = compile([this](const Tensor& features) {
    const std::vector<Tensor> fresh = model.hear(features.unsqueeze(0));
    for (std::size_t layer = 0; layer < heard.size(); ++layer) heard[layer].copy_(fresh[layer]);
  });
};

Whisper::Decoder::Decoder(const Whisper& model)
    : state_(std::make_shared<State>(model, model.config_, model.words_.weight())) {}

void Whisper::Decoder::listen(const Tensor& features) {
  const WhisperConfig& config = state_->model.config_;
  if (features.shape() != Shape{config.mel_bands, config.window_frames()}) {
    fail<ArgumentError>("listen: expected features [{}, {}], but got {}", config.mel_bands,
                        config.window_frames(), to_string(features.shape()));
  }
  const NoGradScope no_grad;
  state_->listen(features);
  state_->has_heard = true;
  rewind();
}

Tensor Whisper::Decoder::feed(std::span<const std::int32_t> tokens) {
  if (!state_->has_heard) fail<ArgumentError>("feed: the decoder must listen first");
  return state_->text.feed(tokens);
}

std::int64_t Whisper::Decoder::length() const { return state_->text.length(); }

void Whisper::Decoder::rewind(std::int64_t length) { state_->text.rewind(length); }

}  // namespace tenslet::models
