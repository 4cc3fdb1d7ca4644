// Speech to text.
#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include <tenslet/models/transcriber.hpp>

#include "pretrained.hpp"

namespace tenslet::python {

template <>
inline constexpr char words<models::SpeechTask>[] = "'transcribe', 'translate'";

namespace {

using models::LogMel;
using models::Segment;
using models::Transcriber;
using models::Transcript;
using Language = std::optional<std::string>;
using Task = std::optional<models::SpeechTask>;

/// Anything that NumPy makes a vector of floats of.
class Samples {
 public:
  explicit Samples(nb::handle given) {
    const nb::module_ numpy = nb::module_::import_("numpy");
    const nb::object array = numpy.attr("asarray")(given);
    // Integers would need a scale, and a second axis could be channels or clips.
    if (nb::cast<int>(array.attr("ndim")) != 1 ||
        nb::cast<std::string>(array.attr("dtype").attr("kind")) != "f") {
      throw ArgumentError(fmt::format(
          "transcribe: expected one channel of float samples from -1 to 1, but got {} {}",
          nb::str(nb::handle(array.attr("dtype"))).c_str(), nb::repr(array.attr("shape")).c_str()));
    }
    array_ = nb::cast<Array>(numpy.attr("require")(array, "float32", nb::make_tuple("C", "A")));
  }

  std::span<const float> span() const { return {array_.data(), array_.size()}; }

 private:
  using Array = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

  Array array_;
};

std::vector<Segment> push(Transcriber::Stream& self, nb::handle given) {
  const Samples samples(given);
  const Interruptible interruptible;
  return self.push(samples.span());
}

std::vector<Segment> finish(Transcriber::Stream& self) {
  const Interruptible interruptible;
  return self.finish();
}

/// A file is read a piece at a time, so that its length costs no memory.
Transcript transcribe(const Transcriber& self, nb::handle given, const Language& language,
                      Given<Task> task, bool timestamps, bool vad) {
  Transcriber::Stream stream(self, {language, take<Task>(task), timestamps, vad});
  std::vector<Segment> segments;
  const auto keep = [&](std::vector<Segment> more) {
    std::ranges::move(more, std::back_inserter(segments));
  };
  if (nb::isinstance<nb::str>(given) || nb::hasattr(given, "__fspath__")) {
    const nb::object open_audio = nb::module_::import_("tenslet.media").attr("open_audio");
    for (const nb::handle piece : open_audio(given, LogMel::sample_rate)) keep(push(stream, piece));
  } else {
    keep(push(stream, given));
  }
  keep(finish(stream));
  return {stream.language(), std::move(segments)};
}

std::vector<std::int32_t> greedy_tokens(const Transcriber& self, nb::handle given,
                                        const Language& language, Given<Task> task,
                                        bool timestamps) {
  const Samples samples(given);
  const Interruptible interruptible;
  return self.greedy_tokens(samples.span(), {language, take<Task>(task), timestamps});
}

void bind_transcript(nb::module_& module) {
  nb::class_<Segment>(module, "Segment", "A phrase. Times are seconds into the recording.")
      .def_ro("start", &Segment::start)
      .def_ro("end", &Segment::end)
      .def_ro("text", &Segment::text)
      .def_ro("tokens", &Segment::tokens)
      .def(
          "__eq__", [](const Segment& a, const Segment& b) { return a == b; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__repr__", [](const Segment& self) {
        return fmt::format("<Segment {:.2f} to {:.2f}: {}>", self.start, self.end,
                           nb::repr(nb::cast(self.text)).c_str());
      });
  nb::class_<Transcript>(module, "Transcript")
      .def_ro("language", &Transcript::language, "None if it was to be detected, and no one spoke.")
      .def_ro("segments", &Transcript::segments)
      .def_prop_ro("text", &Transcript::text)
      .def("__str__", &Transcript::text)
      .def("__repr__", [](const Transcript& self) {
        return fmt::format("<Transcript: {} segments, language {}>", self.segments.size(),
                           self.language.value_or("unknown"));
      });
}

void bind_transcriber(nb::module_& module) {
  nb::class_<Transcriber, models::Model> transcriber(
      module, "Transcriber", "Speech to text. Samples are mono floats from -1 to 1, at 16 kHz.");
  def_load(transcriber, "Reads a Whisper model with its tokenizer and rules of decoding.",
           [](const models::Checkpoint& checkpoint, DType dtype, Device device) {
             return Transcriber(checkpoint, dtype, device);
           });
  transcriber
      .def("transcribe", &transcribe, "samples"_a, nb::kw_only(), "language"_a = nb::none(),
           "task"_a = nb::none(), "timestamps"_a = true, "vad"_a = true,
           "Samples of any length, or a file's path. `language` is a code or a name, and is\n"
           "detected if None. `vad` skips pauses and steady noise.")
      .def("greedy_tokens", &greedy_tokens, "samples"_a, nb::kw_only(), "language"_a = nb::none(),
           "task"_a = nb::none(), "timestamps"_a = true,
           "The likeliest tokens of at most one window, from the prompt to the end of text.")
      .def_prop_ro("languages", &Transcriber::languages);

  nb::class_<Transcriber::Stream> stream(
      transcriber, "Stream", "Transcribes a recording as it comes, holding one window of it.");
  def_init(
      stream,
      +[](const Transcriber& source, const Language& language, Task task, bool timestamps,
          bool vad) {
        return Transcriber::Stream(source, {language, task, timestamps, vad});
      },
      "transcriber"_a, nb::kw_only(), "language"_a = nb::none(), "task"_a = nb::none(),
      "timestamps"_a = true, "vad"_a = true);
  stream.def("push", &push, "samples"_a, "Returns the segments that these samples make final.");
  stream.def("finish", &finish, "Returns the rest, and ends the stream.");
  stream.def_prop_ro("language", adapt(&Transcriber::Stream::language, "language"))
      .def_prop_ro("seconds_done", adapt(&Transcriber::Stream::seconds_done, "seconds_done"));
}

}  // namespace

void bind_transcription(nb::module_& module) {
  bind_transcript(module);
  bind_transcriber(module);
}

}  // namespace tenslet::python
