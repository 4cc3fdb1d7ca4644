// Several recordings as one pipeline: threads read and cut them, their windows share the decoder's
// slots, and the text comes out in order.
#include <algorithm>
#include <deque>
#include <utility>

#include <tenslet/error.hpp>

#include "tasks/transcribe/window_decoder.hpp"
#include "tasks/transcribe/window_reader.hpp"

namespace tenslet::models {
namespace {

/// Decoders have one slot, this many, or all that the device has room for. Each needs its plans.
constexpr std::int64_t few_slots = 8;
/// The windows that are read ahead of the device, of 2 MB each.
constexpr std::int64_t most_ahead = 64;

/// Throws it, unless it is the library's kind of error, which is one recording's alone.
void throw_if_foreign(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const Error&) {
    return;
  }
}

class Transcription {
 public:
  Transcription(SpeechModel& shared, std::span<const Recording> recordings,
                const std::function<void(TranscriptUpdate)>& on_update,
                const TranscribeOptions& options)
      : shared_(shared),
        on_update_(on_update),
        options_(shared.generation.resolve(options)),
        most_slots_(shared.most_slots()),
        is_one_recording_(recordings.size() == 1),
        reader_(recordings, shared.cutting(options_), std::min(most_slots_, most_ahead)) {}

  void run() {
    while (std::ssize(unstarted_) <= std::min(few_slots, most_slots_ - 1) && read_job()) continue;
    if (entries_.empty()) return;
    const bool sees_all = reader_.has_ended() || (reader_.is_live() && is_one_recording_);
    decode(!sees_all ? most_slots_ : unstarted_.size() == 1 ? 1 : std::min(few_slots, most_slots_));
  }

 private:
  struct Entry {
    WindowJob job;
    std::size_t recording;
    std::int64_t end;
    bool is_last;
  };

  /// If other work has taken the device's memory, it goes on with fewer slots. The windows that
  /// were under way then start again, each from the end of its last final segment.
  void decode(std::int64_t slots) {
    try {
      WindowDecoder decoder(shared_, options_, slots);
      while (!entries_.empty() || !reader_.has_ended()) {
        decoder.step([this] { return next_job(); });
        deliver();
      }
      return;
    } catch (const OutOfMemoryError&) {
      if (slots == 1 || is_in_callback_) throw;
    }
    unstarted_.clear();
    for (Entry& entry : entries_) {
      if (!entry.job.is_done()) unstarted_.push_back(&entry.job);
    }
    decode(slots > few_slots ? few_slots : 1);
  }

  /// Reads up to the next window that has sound. A live recording is read only once all the text so
  /// far has been delivered.
  bool read_job() {
    while (!reader_.has_ended() && (!reader_.is_live() || entries_.empty())) {
      WindowReader::Item item = reader_.next();
      throw_if_foreign(item.error);
      if (!guess_) guess_ = std::make_shared<std::optional<LanguageGuess>>();
      const std::int64_t end = item.window.end();
      entries_.push_back(
          {{.window = std::move(item.window), .recording_language = guess_, .error = item.error},
           item.recording,
           end,
           item.is_last});
      if (item.is_last) guess_.reset();
      if (WindowJob& job = entries_.back().job; !job.is_done()) {
        unstarted_.push_back(&job);
        return true;
      }
      deliver();
    }
    return false;
  }

  WindowJob* next_job() {
    if (unstarted_.empty() && !read_job()) return nullptr;
    WindowJob* job = unstarted_.front();
    unstarted_.pop_front();
    return job;
  }

  void deliver() {
    for (; !entries_.empty() && entries_.front().job.is_done(); entries_.pop_front()) {
      auto& [job, recording, end, is_last] = entries_.front();
      TranscriptUpdate update{.recording = recording, .is_last = is_last};
      if (!delivered_.error && job.error) {
        delivered_.error = job.error;
        reader_.abandon(recording);
      }
      if (!delivered_.error) {
        if (!job.segments.empty()) {
          delivered_.language = surer_of(delivered_.language, *job.language);
        }
        delivered_.samples = end;
        update.segments = std::move(job.segments);
      }
      update.language = delivered_.language ? delivered_.language->code : options_.language;
      update.seconds_done = seconds_of(delivered_.samples);
      if (is_last) update.error = std::exchange(delivered_, {}).error;
      is_in_callback_ = true;
      on_update_(std::move(update));
      is_in_callback_ = false;
    }
  }

  SpeechModel& shared_;
  const std::function<void(TranscriptUpdate)>& on_update_;
  TranscribeOptions options_;
  std::int64_t most_slots_;
  bool is_one_recording_;
  /// It stays set if `on_update_` throws, since that error is the caller's own.
  bool is_in_callback_ = false;
  WindowReader reader_;

  /// From reading until delivery, in order.
  std::deque<Entry> entries_;
  std::deque<WindowJob*> unstarted_;
  /// Of the recording that is being read.
  std::shared_ptr<std::optional<LanguageGuess>> guess_;
  /// Of the one that is being delivered.
  struct Delivered {
    std::int64_t samples = 0;
    std::optional<LanguageGuess> language{};
    std::exception_ptr error{};
  } delivered_;
};

}  // namespace

void Transcriber::transcribe_many(std::span<const Recording> recordings,
                                  const std::function<void(TranscriptUpdate)>& on_update,
                                  const TranscribeOptions& options) const {
  Transcription(*shared_, recordings, on_update, options).run();
}

}  // namespace tenslet::models
