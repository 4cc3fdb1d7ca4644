// Speech to text with Whisper. Samples are mono, at 16 kHz, and within about -1 to 1.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/whisper.hpp>

namespace tenslet::models {

/// `translate` writes English, whatever is spoken.
enum class SpeechTask : std::uint8_t { transcribe, translate };

struct TranscribeOptions {
  /// What is spoken: a code or an English name, such as "de" or "German". Unless it or the
  /// checkpoint names one, it is detected: the first window with a likely guess decides.
  std::optional<std::string> language{};
  /// The checkpoint's by default, or else `transcribe`.
  std::optional<SpeechTask> task{};
  /// False is for models that were tuned without them. Each window is then one segment.
  bool timestamps = true;
  /// Voice activity detection. Without it, the model also gets pauses and steady noise, for which
  /// it makes up words, and the speech after a pause may be given too early a time.
  bool vad = true;
};

struct Segment {
  /// In seconds from the start of the recording.
  double start = 0;
  double end = 0;
  /// As the model wrote it, usually with a space in front.
  std::string text;
  std::vector<std::int32_t> tokens;

  friend bool operator==(const Segment&, const Segment&) = default;
};

struct TENSLET_API Transcript {
  /// Its code. There is none if it was to be detected, and nothing was said.
  std::optional<std::string> language;
  std::vector<Segment> segments;

  /// All the segments' text, without spaces around it.
  std::string text() const;
};

/// A Whisper, its child `model`, with its tokenizer and its rules of decoding. Copies share them,
/// and any thread may use them. The same samples give the same text on every run.
class TENSLET_API Transcriber : public Model {
  struct Shared;

 public:
  /// Throws FileError, or an UnsupportedError that names the setting.
  explicit Transcriber(const Checkpoint& checkpoint, DType dtype = float32,
                       Device device = default_device());

  /// Throws ArgumentError if the model lacks the language or the task, or a sample is not finite.
  Transcript transcribe(std::span<const float> samples,
                        const TranscribeOptions& options = {}) const;

  /// Transcribes a recording as it comes, holding one window of it. How it is cut into pieces does
  /// not change the result.
  class TENSLET_API Stream {
   public:
    /// Throws ArgumentError if the model lacks the language or the task.
    explicit Stream(const Transcriber& transcriber, const TranscribeOptions& options = {});

    /// Returns the segments that these samples make final. If one is not finite, it throws
    /// ArgumentError and takes none of them. After any other error or an interruption, it has
    /// taken them all, and the next `push` or `finish` goes on where it stopped.
    std::vector<Segment> push(std::span<const float> samples);
    /// Returns the rest, and ends the stream.
    std::vector<Segment> finish();

    /// Its code, once there is a guess. An unlikely one may give way to a later window's.
    std::optional<std::string> language() const;
    /// How much of the recording is final.
    double seconds_done() const;

   private:
    struct State;
    std::shared_ptr<State> state_;
  };

  /// The greedy tokens of at most one window, from the prompt to the end of text, with timestamps
  /// among them. There is no voice activity detection and no temperature fallback.
  std::vector<std::int32_t> greedy_tokens(std::span<const float> samples,
                                          const TranscribeOptions& options = {}) const;

  /// The codes of the languages that the model knows, in alphabetical order.
  std::vector<std::string> languages() const;

  ModelFiles files() const override;

 private:
  class [[gnu::visibility("hidden")]] WindowDecoder;

  std::shared_ptr<Shared> shared_;
};

}  // namespace tenslet::models
