#include "tasks/transcribe/speech_model.hpp"

#include <algorithm>
#include <bit>
#include <exception>

#include <tenslet/memory.hpp>

namespace tenslet::models {

SpeechModel::SpeechModel(nn::Module& transcriber, const Checkpoint& checkpoint, DType dtype,
                         Device device)
    : generation(GenerationConfig::read(checkpoint, WhisperConfig::read(checkpoint))),
      tokenizer(Tokenizer::load(checkpoint)),
      model(transcriber.add_child("model", Whisper::load(checkpoint, dtype, device))),
      owner_(transcriber),
      device_(device) {}

std::int64_t SpeechModel::most_slots() const {
  const Device device = model->device();
  const bool is_cuda = device.kind() == DeviceKind::cuda;
  // The slots take a sixth of the memory. Other devices than CUDA's do not tell theirs, or share it
  // with all else on the machine.
  constexpr std::int64_t usual_total = std::int64_t{6} << 30;
  const std::int64_t total =
      memory_limit(device).value_or(is_cuda ? describe(device).memory_bytes : usual_total);
  const std::int64_t slots =
      std::clamp<std::int64_t>(total / 6 / BatchDecoder::slot_bytes(*model), 1, is_cuda ? 256 : 8);
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(slots)));
}

WindowCutter::Options SpeechModel::cutting(const TranscribeOptions& options) const {
  return {model->config().window_samples(), options.vad, options.timestamps};
}

void SpeechModel::prepare() {
  if (prepared_.get() == model.get_if() && dtype_ == model->dtype() && device_ == model->device()) {
    return;
  }
  idle_.clear();
  encoder_ = compile([features = LogMel(model->config().mel_bands, model->device()),
                      network = WhisperPasses(*model)](const Tensor& samples) {
    return network.encode(features(samples));
  });
  prepared_ = owner_.find_module("model");
  dtype_ = model->dtype();
  device_ = model->device();
}

SpeechModel::Lease::Lease(SpeechModel& owner, std::int64_t slots) : owner_(owner) {
  const std::scoped_lock lock(owner.mutex_);
  owner.prepare();
  std::list<BatchDecoder>& idle = owner.idle_;
  const auto found = std::ranges::find_if(
      idle, [&](const BatchDecoder& decoder) { return decoder.slots() >= slots; });
  if (found != idle.end()) {
    held_.splice(held_.end(), idle, found);
    return;
  }
  // The new one takes the place of one that is too small.
  if (!idle.empty()) idle.pop_back();
  held_.emplace_back(*owner.model, owner.encoder_, owner.generation, slots);
}

SpeechModel::Lease::~Lease() {
  // After an error, what the decoder holds is not known.
  if (std::uncaught_exceptions() > 0) return;
  const std::scoped_lock lock(owner_.mutex_);
  owner_.idle_.splice(owner_.idle_.begin(), held_);
}

}  // namespace tenslet::models
