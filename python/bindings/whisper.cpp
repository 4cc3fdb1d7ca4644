// Whisper's network and its features.
#include <tenslet/models/whisper.hpp>

#include "pretrained.hpp"

namespace tenslet::python {

using models::LogMel;
using models::Whisper;
using models::WhisperConfig;

void bind_whisper(nb::module_& module) {
  nb::class_<LogMel> mel(module, "LogMel", "Whisper's features, a hundred frames a second.");
  def_init(
      mel, +[](std::int64_t bands, Device device) { return LogMel(bands, device); }, "bands"_a = 80,
      nb::kw_only(), "device"_a = nb::none());
  def(mel, "__call__", &LogMel::operator(), "samples"_a,
      "[count] or [batch, count] at 16 kHz gives float32 [bands, count // 160] or a batch of "
      "them.");

  nb::class_<WhisperConfig> config(module, "WhisperConfig");
  nb::class_<WhisperConfig::Stack>(config, "Stack")
      .def_ro("positions", &WhisperConfig::Stack::positions)
      .def_ro("layers", &WhisperConfig::Stack::layers)
      .def_ro("heads", &WhisperConfig::Stack::heads)
      .def_ro("hidden", &WhisperConfig::Stack::hidden)
      .def_ro("layerdrop", &WhisperConfig::Stack::layerdrop);
  config.def_ro("vocabulary", &WhisperConfig::vocabulary)
      .def_ro("mel_bands", &WhisperConfig::mel_bands)
      .def_ro("width", &WhisperConfig::width)
      .def_ro("encoder", &WhisperConfig::encoder)
      .def_ro("decoder", &WhisperConfig::decoder)
      .def_ro("dropout", &WhisperConfig::dropout)
      .def_ro("attention_dropout", &WhisperConfig::attention_dropout)
      .def_ro("activation_dropout", &WhisperConfig::activation_dropout)
      .def_ro("spec_augment", &WhisperConfig::spec_augment)
      .def_prop_ro("window_frames", &WhisperConfig::window_frames)
      .def_prop_ro("window_samples", &WhisperConfig::window_samples);

  nb::class_<Whisper, models::Network> model(module, "Whisper",
                                             "The encoder, decoder and tied head.");
  def_load(model, "Gives the network alone, in evaluation mode.", &Whisper::load);
  def(model, "encode", &Whisper::encode, "features"_a,
      "[batch, mel_bands, window_frames] gives [batch, positions, width].");
  def(model, "forward", &Whisper::operator(), "features"_a, "ids"_a,
      "With ids [batch, length], the logits of each next token, [batch, length, vocabulary].");
  model.def_prop_ro("config", &Whisper::config);
  auto decoder = bind_decoder(model, "Writes the text of one window, with a KV cache.");
  def(decoder, "listen", &Whisper::Decoder::listen, "features"_a, nb::call_guard<TaskScope>(),
      "Encodes [mel_bands, window_frames], and forgets all tokens.");
}

}  // namespace tenslet::python
