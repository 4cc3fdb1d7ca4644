// Speech to text.
#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include <deque>

#include <tenslet/models/transcriber.hpp>

#include "audio_file.hpp"
#include "paths.hpp"
#include "plugin.hpp"
#include "pretrained.hpp"

namespace tenslet::python {

template <>
inline constexpr char words<models::SpeechTask>[] = "'transcribe', 'translate'";

namespace {

using models::LogMel;
using models::Segment;
using models::TimedWord;
using models::Transcriber;
using models::Transcript;
using models::TranscriptUpdate;
using OnUpdate = std::optional<nb::typed<nb::callable, nb::object(TranscriptUpdate)>>;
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

/// A path or samples. Either is read without the GIL, and a file a piece at a time.
class Source {
 public:
  explicit Source(nb::handle given) {
    const std::optional<std::filesystem::path> path = path_in(given);
    if (!path) {
      unread_ = samples_.emplace(given).span();
      return;
    }
    file_.emplace(media::media_library().open_audio, *path, LogMel::sample_rate);
    name_ = *path;
  }

  models::Recording recording() {
    if (file_) return {[this] { return file_->read(); }, file_->is_live()};
    return {[this] { return std::exchange(unread_, {}); }};
  }

  /// Closes the file, and gives its warning if it has one.
  void finish() {
    if (!file_) return;
    file_->close();
    if (file_->warning().empty()) return;
    nb::module_::import_("warnings")
        .attr("warn")(nb::steal(PyUnicode_DecodeFSDefault(file_->warning().c_str())));
  }

  /// The media library's errors have the file's name already, and the transcriber's get it here.
  [[noreturn]] void rethrow(const std::exception_ptr& error) const {
    try {
      std::rethrow_exception(error);
    } catch (const ArgumentError& cause) {
      if (!file_) throw;
      throw ArgumentError(name_ + ": " + cause.what());
    }
  }

 private:
  std::optional<Samples> samples_;
  std::span<const float> unread_;
  std::optional<media::AudioFile> file_;
  std::string name_;
};

/// For each recording, its Transcript or else its exception.
nb::list transcribe_all(const Transcriber& self, const nb::iterable& given,
                        const models::TranscribeOptions& options, const OnUpdate& on_update) {
  std::deque<Source> sources;
  std::vector<models::Recording> recordings;
  for (const nb::handle each : given) recordings.push_back(sources.emplace_back(each).recording());
  nb::list results;
  Transcript transcript;
  const auto keep = [&](TranscriptUpdate update) {
    const Locked locked;
    if (on_update) (*on_update)(nb::cast(update, nb::rv_policy::copy));
    transcript.language = std::move(update.language);
    std::ranges::move(update.segments, std::back_inserter(transcript.segments));
    if (!update.is_last) return;
    Source& source = sources[update.recording];
    source.finish();
    // A bound function is how a C++ exception becomes Python's.
    const nb::object outcome = nb::cpp_function([&] {
      Transcript whole = std::exchange(transcript, {});
      if (update.error) source.rethrow(update.error);
      return whole;
    });
    try {
      results.append(outcome());
    } catch (const nb::python_error& error) {
      results.append(error.value());
    }
  };
  {
    const Interruptible interruptible;
    self.transcribe_many(recordings, keep, options);
  }
  return results;
}

nb::list transcribe_many(const Transcriber& self, const nb::iterable& recordings,
                         const Language& language, Given<Task> task, bool timestamps, bool vad,
                         bool word_timestamps, const OnUpdate& on_update) {
  if (nb::isinstance<nb::str>(recordings)) {
    throw ArgumentError(
        "transcribe_many: expected a list of paths or of samples, but got one path");
  }
  return transcribe_all(self, recordings,
                        {language, take<Task>(task), timestamps, vad, word_timestamps}, on_update);
}

Transcript transcribe(const Transcriber& self, nb::handle given, const Language& language,
                      Given<Task> task, bool timestamps, bool vad, bool word_timestamps,
                      const OnUpdate& on_update) {
  const nb::object result =
      transcribe_all(self, nb::borrow<nb::iterable>(nb::make_tuple(given)),
                     {language, take<Task>(task), timestamps, vad, word_timestamps}, on_update)[0];
  if (nb::isinstance<Transcript>(result)) return nb::cast<Transcript>(result);
  PyErr_SetObject(result.type().ptr(), result.ptr());
  throw nb::python_error();
}

std::vector<std::int32_t> greedy_tokens(const Transcriber& self, nb::handle given,
                                        const Language& language, Given<Task> task,
                                        bool timestamps) {
  const Samples samples(given);
  const Interruptible interruptible;
  return self.greedy_tokens(samples.span(), {language, take<Task>(task), timestamps});
}

template <class Timed>
nb::class_<Timed> bind_timed_text(nb::module_& module, const char* name, const char* doc) {
  return nb::class_<Timed>(module, name, doc)
      .def_ro("start", &Timed::start)
      .def_ro("end", &Timed::end)
      .def_ro("text", &Timed::text)
      .def(
          "__eq__", [](const Timed& a, const Timed& b) { return a == b; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__repr__", [name](const Timed& self) {
        return fmt::format("<{} {:.2f} to {:.2f}: {}>", name, self.start, self.end,
                           nb::repr(nb::cast(self.text)).c_str());
      });
}

void bind_transcript(nb::module_& module) {
  bind_timed_text<TimedWord>(module, "TimedWord", "With its space in front and its punctuation.");
  bind_timed_text<Segment>(module, "Segment", "A phrase. Times are seconds into the recording.")
      .def_ro("tokens", &Segment::tokens)
      .def_ro("words", &Segment::words, "Empty without `word_timestamps`.");
  nb::class_<TranscriptUpdate>(module, "TranscriptUpdate", "What has become final in a recording.")
      .def_ro("recording", &TranscriptUpdate::recording, "Its place in the list.")
      .def_ro("segments", &TranscriptUpdate::segments)
      .def_ro("language", &TranscriptUpdate::language)
      .def_ro("seconds_done", &TranscriptUpdate::seconds_done)
      .def_ro("is_last", &TranscriptUpdate::is_last);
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
           "word_timestamps"_a = false, "on_update"_a = nb::none(),
           "Samples of any length, or a file's path. `language` is a code or a name, and is\n"
           "detected if None. `vad` skips pauses and steady noise. `on_update` gets the segments\n"
           "as they become final.")
      .def("transcribe_many", &transcribe_many, "recordings"_a, nb::kw_only(),
           "language"_a = nb::none(), "task"_a = nb::none(), "timestamps"_a = true, "vad"_a = true,
           "word_timestamps"_a = false, "on_update"_a = nb::none(),
           "Several recordings in shared batches. Gives each one's Transcript, or else the\n"
           "exception at which it stopped.")
      .def("greedy_tokens", &greedy_tokens, "samples"_a, nb::kw_only(), "language"_a = nb::none(),
           "task"_a = nb::none(), "timestamps"_a = true,
           "The likeliest tokens of at most one window, from the prompt to the end of text.")
      .def_prop_ro("languages", &Transcriber::languages);

  nb::class_<Transcriber::Stream> stream(
      transcriber, "Stream", "Transcribes a recording as it comes, holding one window of it.");
  def_init(
      stream,
      +[](const Transcriber& source, const Language& language, Task task, bool timestamps, bool vad,
          bool word_timestamps) {
        return Transcriber::Stream(source, {language, task, timestamps, vad, word_timestamps});
      },
      "transcriber"_a, nb::kw_only(), "language"_a = nb::none(), "task"_a = nb::none(),
      "timestamps"_a = true, "vad"_a = true, "word_timestamps"_a = false);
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
