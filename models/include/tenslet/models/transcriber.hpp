// Speech to text with Whisper. Samples are mono, at 16 kHz, and within about -1 to 1.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/whisper.hpp>

namespace tenslet::models {

class SpeechModel;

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
  /// Fills each segment's `words`, and takes its times from theirs. The checkpoint must name its
  /// `alignment_heads`.
  bool word_timestamps = false;
};

/// With the space in front of it and its punctuation. In a language that is written without spaces,
/// it is the characters of one token, or of as few as make whole characters.
struct TimedWord {
  double start = 0;
  double end = 0;
  std::string text;

  friend bool operator==(const TimedWord&, const TimedWord&) = default;
};

struct Segment {
  /// In seconds from the start of the recording.
  double start = 0;
  double end = 0;
  /// As the model wrote it, usually with a space in front.
  std::string text;
  std::vector<std::int32_t> tokens;
  /// With `word_timestamps`. Together they are `text`.
  std::vector<TimedWord> words{};

  friend bool operator==(const Segment&, const Segment&) = default;
};

struct TENSLET_API Transcript {
  /// Its code. There is none if it was to be detected, and nothing was said.
  std::optional<std::string> language;
  std::vector<Segment> segments;

  /// All the segments' text, without spaces around it.
  std::string text() const;
};

/// A source of samples, so that a recording's length costs no memory.
struct Recording {
  /// Gives the next piece, which must last until the next call, and an empty one at the end. Unless
  /// the recording is live, another thread calls it, ahead of the device.
  std::function<std::span<const float>()> read;
  /// Whether `read` may wait for sound that is still to come. The text of each window is then
  /// delivered before the next is read, so its windows are not batched.
  bool is_live = false;
};

/// What has become final in one of several recordings.
struct TranscriptUpdate {
  /// Its place among them.
  std::size_t recording = 0;
  /// Those that follow the last update's. There may be none.
  std::vector<Segment> segments{};
  std::optional<std::string> language{};
  double seconds_done = 0;
  /// Each recording has one last update, after which its `read` is not called.
  bool is_last = false;
  /// In a last update: the Error at which the recording stopped, if it did.
  std::exception_ptr error{};
};

/// A Whisper, its child `model`, with its tokenizer and its rules of decoding. Copies share them,
/// and any thread may use them. The same call gives the same text on every run.
class TENSLET_API Transcriber : public Model {
 public:
  /// Throws FileError, or an UnsupportedError that names the setting.
  explicit Transcriber(const Checkpoint& checkpoint, DType dtype = float32,
                       Device device = default_device());

  /// Cuts the recording at its pauses, and decodes its windows in batches. Throws ArgumentError if
  /// the model lacks what the options ask for, or a sample is not finite.
  Transcript transcribe(std::span<const float> samples,
                        const TranscribeOptions& options = {}) const;

  /// The same for several recordings, whose windows share the batches. `on_update` is called on
  /// this thread, in the order of the recordings and of time. A recording whose `read` throws an
  /// Error, or whose samples or logits are not finite, ends with that error, and the others go on.
  void transcribe_many(std::span<const Recording> recordings,
                       const std::function<void(TranscriptUpdate)>& on_update,
                       const TranscribeOptions& options = {}) const;

  /// Transcribes a recording as it comes, a window at a time, and holds only that one. How it is
  /// cut into pieces does not change the result.
  class TENSLET_API Stream {
   public:
    /// Throws ArgumentError if the model lacks what the options ask for.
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
  std::shared_ptr<SpeechModel> shared_;
};

}  // namespace tenslet::models
