#include "tasks/transcribe/window_decoder.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <tenslet/models/interrupt.hpp>

#include "tasks/transcribe/alignment.hpp"
#include "tasks/transcribe/pauses.hpp"

namespace tenslet::models {
namespace {

using Ids = std::vector<std::int32_t>;

constexpr std::array temperatures{0.0, 0.2, 0.4, 0.6, 0.8};
/// One window's 1,500 rows fill any other device. Windows that make no whole batch are encoded one
/// at a time, so that the encoder has only two plans.
constexpr std::int64_t cuda_encoder_batch = 8;

double mean_log_probability(const std::vector<Token>& tokens) {
  double total = 0;
  for (const Token& token : tokens) total += token.logprob.value_or(0);
  return total / static_cast<double>(tokens.size());
}

}  // namespace

WindowDecoder::WindowDecoder(SpeechModel& shared, TranscribeOptions options, std::int64_t slots)
    : shared_(shared),
      config_(shared.generation),
      options_(std::move(options)),
      decoder_(shared, slots),
      encoder_batch_(shared.model->device().kind() == DeviceKind::cuda && slots > cuda_encoder_batch
                         ? cuda_encoder_batch
                         : 1),
      slots_(slots) {
  decoder_->use_timestamps(options_.timestamps);
}

void WindowDecoder::step(const NextJob& next_job) {
  admit(next_job);
  InterruptScope::poll();
  decoder_->step();
  for (std::int32_t slot = 0; slot < std::ssize(slots_); ++slot) {
    Attempt& attempt = slots_[slot];
    if (attempt.job == nullptr) continue;
    const Sequence& sequence = decoder_->sequence(slot);
    // A retry that repeats itself too will not be kept, so it need not fill the window.
    if (attempt.retries > 0 && config_.is_too_repetitive(generated_by(sequence))) {
      decoder_->cancel(slot);
    }
    if (!sequence.has_ended()) continue;
    if (sequence.error) {
      attempt.job->error = sequence.error;
      attempt = {};
    } else if (std::optional<Ids> tokens = choose_text(slot)) {
      conclude(slot, std::move(*tokens));
      attempt = {};
    }
  }
}

std::optional<WindowDecoder::Attempt> WindowDecoder::next_attempt(const NextJob& next_job) {
  if (!waiting_.empty()) {
    Attempt attempt = std::move(waiting_.front());
    waiting_.pop_front();
    return attempt;
  }
  WindowJob* job = next_job();
  if (job == nullptr) return std::nullopt;
  return Attempt{job, std::ssize(job->window.samples)};
}

/// All the batches are queued before any is waited for.
void WindowDecoder::admit(const NextJob& next_job) {
  std::vector<std::int32_t> admitted;
  while (std::ranges::count(slots_, nullptr, &Attempt::job) >= encoder_batch_) {
    std::vector<std::span<const float>> windows;
    while (std::ssize(windows) < encoder_batch_) {
      std::optional<Attempt> attempt = next_attempt(next_job);
      if (!attempt) break;
      windows.push_back(std::span(attempt->job->window.samples).first(attempt->length));
      const auto slot = std::ranges::find(slots_, nullptr, &Attempt::job);
      *slot = std::move(*attempt);
      admitted.push_back(static_cast<std::int32_t>(slot - slots_.begin()));
    }
    const bool is_whole = std::ssize(windows) == encoder_batch_;
    const std::size_t batch = is_whole ? windows.size() : 1;
    for (std::size_t at = 0; at < windows.size(); at += batch) {
      InterruptScope::poll();
      decoder_->encode(std::span(windows).subspan(at, batch),
                       std::span(admitted).last(windows.size()).subspan(at, batch));
    }
    if (!is_whole) break;
  }
  const std::vector<BatchDecoder::Detection> detections = decoder_->detections();
  for (std::size_t at = 0; at < admitted.size(); ++at) {
    start(admitted[at], confirm(admitted[at], detections[at]));
  }
}

/// Padding makes Whisper take music for speech. So where it has a doubt about a window that was cut
/// in the middle of sound, it judges the uncut one.
BatchDecoder::Detection WindowDecoder::confirm(std::int32_t slot,
                                               const BatchDecoder::Detection& detection) {
  Window& window = slots_[slot].job->window;
  std::vector<float> uncut = std::exchange(window.overrun, {});
  const bool knows_language = !config_.languages.empty() && detection.language.is_likely();
  const double threshold = config_.no_speech_threshold;
  const double no_speech = detection.no_speech_probability;
  if (uncut.empty() || knows_language || no_speech < threshold / 10 || no_speech > threshold) {
    return detection;
  }
  uncut.insert(uncut.begin(), window.samples.begin(), window.samples.end());
  for (const std::span<const float> samples : {std::span(uncut), std::span(window.samples)}) {
    decoder_->encode({&samples, 1}, {&slot, 1});
  }
  return decoder_->detections().front();
}

void WindowDecoder::start(std::int32_t slot, const BatchDecoder::Detection& detection) {
  WindowJob& job = *slots_[slot].job;
  const LanguageGuess guess =
      options_.language ? LanguageGuess{*options_.language, 1} : detection.language;
  // Later windows may have started before the rest of this one, so it has no say in theirs.
  std::optional<LanguageGuess>& known = job.language ? job.language : *job.recording_language;
  known = surer_of(known, guess);
  job.language = known;
  slots_[slot].may_be_silent = detection.no_speech_probability > config_.no_speech_threshold;
  start_text(slot);
}

void WindowDecoder::start_text(std::int32_t slot) {
  const Attempt& attempt = slots_[slot];
  // Scoring costs an exponential for each logit, so it is done only where it can matter. Low
  // confidence alone asks for another try only if the checkpoint sets that threshold.
  const bool scored =
      attempt.retries > 0 || attempt.may_be_silent || config_.log_probability_threshold;
  decoder_->start(slot,
                  config_.prompt(attempt.job->language->code, options_.task, options_.timestamps),
                  temperatures[attempt.retries], scored);
}

std::optional<Ids> WindowDecoder::choose_text(std::int32_t slot) {
  Attempt& attempt = slots_[slot];
  const Sequence& sequence = decoder_->sequence(slot);
  Ids tokens(generated_by(sequence).begin(), generated_by(sequence).end());
  const bool has_low_confidence =
      sequence.logprobs &&
      mean_log_probability(sequence.unread) < config_.log_probability_threshold.value_or(-1);
  if (!has_low_confidence && !config_.is_too_repetitive(tokens)) return tokens;
  if (attempt.retries == 0) {
    if (has_low_confidence && attempt.may_be_silent) return Ids();
    attempt.greedy = std::move(tokens);
  }
  if (++attempt.retries < std::ssize(temperatures)) {
    start_text(slot);
    return std::nullopt;
  }
  // Each repetition makes the next likelier, so such a text's score says nothing about silence. If
  // someone speaks, they may really have said it that often.
  return attempt.may_be_silent ? Ids() : std::move(attempt.greedy);
}

void WindowDecoder::conclude(std::int32_t slot, Ids tokens) {
  WindowJob& job = *slots_[slot].job;
  const std::int64_t length = slots_[slot].length;
  if (!options_.timestamps) {
    std::erase_if(tokens, [&](std::int32_t token) { return token >= config_.rules.end; });
  }
  // One second of thirty, which is about a timestamp's error.
  const std::int64_t least_advance = shared_.model->config().window_samples() / 30;
  const std::vector<Interval> activity = job.window.activity_before(length);
  Finalized finalized = finalize(tokens, config_.rules, length, least_advance);
  if (const std::optional<std::int64_t> cut = pause_within(finalized.phrases, activity)) {
    waiting_.push_back({&job, *cut});
    return;
  }

  keep_unheard_activity(finalized, activity, least_advance);
  move_to_pause(finalized, std::span(job.window.samples).first(length), least_advance);
  for (Phrase& phrase : finalized.phrases) trim_to_activity(phrase, activity);
  for (Segment& segment : segments_of(slot, finalized, activity)) {
    if (segment.text.find_first_not_of(" \t\r\n") == std::string::npos) continue;
    job.segments.push_back(std::move(segment));
  }
  job.window.drop(finalized.advance);
  if (!job.is_done()) waiting_.push_back({&job, std::ssize(job.window.samples)});
}

std::vector<Segment> WindowDecoder::segments_of(std::int32_t slot, const Finalized& finalized,
                                                std::span<const Interval> activity) {
  const WindowJob& job = *slots_[slot].job;
  const auto seconds = [&](std::int64_t time) { return seconds_of(job.window.start + time); };
  std::vector<Segment> segments;
  Ids text;
  for (const auto& [start, end, tokens] : finalized.phrases) {
    segments.push_back({seconds(start), seconds(end), shared_.tokenizer.decode(tokens), tokens});
    text.insert(text.end(), tokens.begin(), tokens.end());
  }
  if (!options_.word_timestamps || text.empty()) return segments;

  const std::string& language = job.language->code;
  const std::vector<std::int64_t> times = decoder_->align(
      slot, config_.prompt(language, options_.task, false), text, finalized.advance);
  const std::string_view written =
      options_.task == SpeechTask::translate ? std::string_view("en") : language;
  std::size_t at = 0;
  Interval spoken;
  for (Segment& segment : segments) {
    for (WordTokens& word : split_words(shared_.tokenizer, segment.tokens, written)) {
      // The path gives each pause to one of the words beside it.
      spoken = spoken_part({times[at], times[at + word.count]}, spoken.end, activity);
      segment.words.push_back({seconds(spoken.start), seconds(spoken.end), std::move(word.text)});
      at += word.count;
    }
    segment.start = segment.words.front().start;
    segment.end =
        std::max(segment.words.back().end, segment.start + seconds_of(samples_per_timestamp));
  }
  return segments;
}

}  // namespace tenslet::models
