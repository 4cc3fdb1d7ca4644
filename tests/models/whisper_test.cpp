#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <utility>

#include <tenslet/memory.hpp>
#include <tenslet/models/interrupt.hpp>
#include <tenslet/models/transcriber.hpp>

#include "models/tiny_model.hpp"
#include "models/tiny_whisper.hpp"

namespace tenslet::testing {
namespace {

using models::LogMel;
using models::Segment;
using models::SpeechTask;
using models::Transcriber;
using models::Whisper;
using Ids = std::vector<std::int32_t>;

class TinyWhisper : public ::testing::Test {
 protected:
  TinyWhisper() { write_tiny_whisper(folder); }

  models::Checkpoint checkpoint() const { return models::Checkpoint(folder.path()); }
  Transcriber transcriber() const { return Transcriber(checkpoint(), float32, "cpu"); }

  Ids prompt(std::size_t length, const models::TranscribeOptions& options = {}) const {
    Ids tokens = transcriber().greedy_tokens(warble(1), options);
    tokens.resize(length);
    return tokens;
  }

  Scratch folder;
};

TEST(LogMel, AToneFillsItsOwnBandAndTheRestLieOnTheFloor) {
  // 1 kHz is 15 of the 45.2 mels up to 8 kHz, and so nearest to the 27th of 80 peaks. A cosine
  // that ends on a crest goes on unbroken where it is mirrored.
  std::vector<float> tone(1601);
  for (std::size_t at = 0; at < tone.size(); ++at) {
    tone[at] = static_cast<float>(std::cos(M_PI * static_cast<double>(at) / 8));
  }
  for (const Device device : devices()) {
    const LogMel mel(80, device);
    const Tensor features = mel(tensor(tone, {}, device));
    ASSERT_EQ(features.shape(), (Shape{80, 10}));
    EXPECT_EQ(argmax(features, 0).to_vector<std::int32_t>(), Ids(10, 26));
    const std::vector floor(10, max(features).item() - 2);
    EXPECT_LT(distance(features.select(0, 60).to_vector<float>(), floor), 1e-6);
    EXPECT_NEAR(max(mel(zeros({2, 400}, float32, device))).item(), -1.5, 1e-6);
    EXPECT_THROW(mel(zeros({399}, float32, device)), ArgumentError);
  }
}

TEST_F(TinyWhisper, TheCacheGivesTheWholeModelsLogitsInEachWindow) {
  const Ids tokens{token_start, 5, 9, 200, 300, 7, 7, 1};
  for (const Device device : devices()) {
    const Whisper model = Whisper::load(checkpoint(), float32, device);
    Whisper::Decoder decoder(model);
    EXPECT_THROW(decoder.feed(tokens), ArgumentError);
    for (int window = 0; window < 2; ++window) {
      const Tensor features = randn({8, 300}, float32, device);
      const Tensor whole = model(features.unsqueeze(0), tensor(tokens, Shape{1, 8}, device));
      decoder.listen(features);
      for (const std::int64_t count : {1, 1, 4, 1, 1}) {
        const Tensor logits = decoder.feed(std::span(tokens).subspan(decoder.length(), count));
        const Tensor expected = whole.select(0, 0).select(0, decoder.length() - 1);
        EXPECT_LT(distance(logits.to_vector<float>(), expected.to_vector<float>()), 1e-4)
            << to_string(device) << " after " << decoder.length();
      }
    }
  }
}

TEST_F(TinyWhisper, HalfPrecisionIsClose) {
  const Tensor features = LogMel(8, "cpu")(tensor(warble(3), {}, "cpu"));
  const auto logits = [&](DType dtype) {
    Whisper::Decoder decoder(Whisper::load(checkpoint(), dtype, "cpu"));
    decoder.listen(features);
    return decoder.feed(Ids{token_start}).to_vector<float>();
  };
  EXPECT_LT(distance(logits(float16), logits(float32)), 0.02);
  EXPECT_LT(distance(logits(bfloat16), logits(float32)), 0.16);
}

TEST_F(TinyWhisper, ThePromptFollowsTheOptionsAndThenTheCheckpoint) {
  EXPECT_EQ(prompt(3, {.language = "German"}), (Ids{token_start, token_german, token_transcribe}));
  EXPECT_EQ(prompt(4, {.language = "EN", .task = SpeechTask::translate, .timestamps = false}),
            (Ids{token_start, token_english, token_translate, token_no_timestamps}));
  EXPECT_TRUE(contains(message_of<ArgumentError>([&] { prompt(1, {.language = "fr"}); }),
                       "no language 'fr'. It has: de en"));

  write_generation_config(folder, R"("language": "german", "task": "translate")");
  EXPECT_EQ(prompt(3), (Ids{token_start, token_german, token_translate}));
  write_generation_config(folder, R"("forced_decoder_ids": [[1, 261], [2, 263], [3, 266]])");
  EXPECT_EQ(prompt(3), (Ids{token_start, token_english, token_translate}));
}

TEST_F(TinyWhisper, ATaskOrALanguageWinsOverAllTheForcedIds) {
  const std::int32_t detected = prompt(2)[1];
  const std::int32_t other = detected == token_english ? token_german : token_english;
  const std::string forced =
      R"("forced_decoder_ids": [[1, )" + std::to_string(other) + "], [2, 263]]";
  write_generation_config(folder, forced + R"(, "task": "transcribe")");
  EXPECT_EQ(prompt(3), (Ids{token_start, detected, token_transcribe}));
  write_generation_config(folder, forced + R"(, "language": "de")");
  EXPECT_EQ(prompt(3), (Ids{token_start, token_german, token_transcribe}));
  write_generation_config(folder, forced);
  EXPECT_EQ(prompt(2, {.task = SpeechTask::transcribe})[1], detected);
  EXPECT_EQ(prompt(3, {.language = "de"})[2], token_transcribe);
}

TEST_F(TinyWhisper, ALanguageMayBeNamedByAnAlias) {
  write_generation_config(folder,
                          R"("lang_to_id": {"<|nl|>": 261, "<|es|>": 262}, "language": "Flemish")");
  EXPECT_EQ(prompt(2)[1], 261);
  EXPECT_EQ(prompt(2, {.language = "castilian"})[1], 262);
}

TEST_F(TinyWhisper, TextThatCompressesPastTheThresholdIsSampledAgain) {
  // Only letters are left, so the text is as long as it can be.
  std::string suppressed = "0";
  for (int token = 1; token < tiny_whisper_vocabulary; ++token) {
    if (token < 'a' || token > 'z') suppressed += ", " + std::to_string(token);
  }
  const auto text_at = [&](double threshold) {
    write_generation_config(folder, R"("suppress_tokens": [)" + suppressed +
                                        R"(], "compression_ratio_threshold": )" +
                                        std::to_string(threshold) + R"(, "logprob_threshold": -9)");
    return transcriber().transcribe(warble(2), {.timestamps = false}).text();
  };
  EXPECT_NE(text_at(1.35), text_at(100));
}

TEST_F(TinyWhisper, ASettingThatIsNotFollowedIsRefusedByName) {
  for (const std::string key : {"guidance_scale", "forced_eos_token_id", "max_time",
                                "encoder_repetition_penalty", "encoder_no_repeat_ngram_size"}) {
    write_generation_config(folder, '"' + key + R"(": 2)");
    EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { transcriber(); }), key));
  }
}

TEST_F(TinyWhisper, ASegmentStartsWhereItsSoundDoes) {
  std::vector<float> samples(16'000 * 7 + 5'000);
  std::ranges::copy(warble(2), std::back_inserter(samples));
  for (const bool timestamps : {true, false}) {
    const auto segments = transcriber().transcribe(samples, {.timestamps = timestamps}).segments;
    ASSERT_FALSE(segments.empty());
    EXPECT_NEAR(segments[0].start, 7.3, 0.8);
  }
}

TEST_F(TinyWhisper, AModelForEnglishAloneHasNoLanguageOrTaskInItsPrompt) {
  write_generation_config(folder, R"("is_multilingual": false, "forced_decoder_ids": [[1, 266]])");
  EXPECT_EQ(prompt(2, {.language = "en", .timestamps = false}),
            (Ids{token_start, token_no_timestamps}));
  EXPECT_GE(prompt(2)[1], token_first_time);
  EXPECT_EQ(transcriber().transcribe(warble(1)).language, "en");
  EXPECT_THROW(prompt(1, {.language = "de"}), ArgumentError);
  EXPECT_THROW(prompt(1, {.task = SpeechTask::translate}), ArgumentError);
}

TEST_F(TinyWhisper, AStreamGivesTheSameSegmentsInPiecesOfAnySize) {
  const std::vector<float> samples = warble(20);
  const Transcriber model = transcriber();
  for (const bool timestamps : {true, false}) {
    const std::vector<Segment> whole =
        model.transcribe(samples, {.timestamps = timestamps}).segments;
    ASSERT_GT(whole.size(), 5U);
    double time = 0;
    for (const Segment& segment : whole) {
      EXPECT_TRUE(time <= segment.start && segment.start < segment.end && segment.end <= 20);
      EXPECT_EQ(segment.text, std::string(segment.tokens.begin(), segment.tokens.end()));
      time = segment.end;
    }
    EXPECT_GT(time, 17);

    Transcriber::Stream stream(model, {.timestamps = timestamps});
    std::vector<Segment> pieces;
    for (std::size_t at = 0; at < samples.size(); at += 1000) {
      EXPECT_THROW(stream.push(std::vector{0.0F, NAN}), ArgumentError);
      std::ranges::copy(stream.push(std::span(samples).subspan(at, 1000)),
                        std::back_inserter(pieces));
      EXPECT_LE(static_cast<double>(at + 1000) / 16'000 - stream.seconds_done(), 3.0001);
    }
    std::ranges::copy(stream.finish(), std::back_inserter(pieces));
    EXPECT_EQ(pieces, whole);
    EXPECT_EQ(stream.seconds_done(), 20);
    EXPECT_THROW(stream.push(samples), ArgumentError);
  }
}

TEST_F(TinyWhisper, AStreamThatIsInterruptedLosesNothing) {
  const std::vector<float> samples = warble(10);
  const Transcriber model = transcriber();
  Transcriber::Stream stream(model);
  {
    const models::InterruptScope scope([&] {
      if (stream.seconds_done() > 2) throw std::runtime_error("stop");
    });
    EXPECT_THROW(stream.push(samples), std::runtime_error);
  }
  EXPECT_LT(stream.seconds_done(), 6);
  EXPECT_EQ(stream.finish(), model.transcribe(samples).segments);
}

TEST_F(TinyWhisper, ThreadsShareATranscriber) {
  const Transcriber model = transcriber();
  const auto run = [&] { return model.transcribe(warble(8)).segments; };
  auto other = std::async(std::launch::async, run);
  EXPECT_EQ(run(), other.get());
}

TEST_F(TinyWhisper, SilenceHasNoTextAndRunsNothing) {
  const Transcriber model = transcriber();
  const std::int64_t launches = stats("cpu").launches;
  for (const std::int64_t count :
       {std::int64_t{0}, tiny_whisper_window, 10 * tiny_whisper_window}) {
    const models::Transcript transcript = model.transcribe(std::vector<float>(count));
    EXPECT_EQ(transcript.text(), "");
    EXPECT_EQ(transcript.language, std::nullopt);
  }
  EXPECT_EQ(stats("cpu").launches, launches);
}

TEST_F(TinyWhisper, WhatTheModelTakesForNoSpeechIsLeftOut) {
  write_generation_config(folder, R"("no_speech_threshold": 0, "logprob_threshold": 0)");
  EXPECT_EQ(transcriber().transcribe(warble(7)).text(), "");
  write_generation_config(folder, R"("no_speech_threshold": 0, "logprob_threshold": -100)");
  EXPECT_NE(transcriber().transcribe(warble(7)).text(), "");
}

TEST_F(TinyWhisper, ALongerRecordingTakesNoMoreMemory) {
  for (const Device device : devices()) {
    // The first already has more windows than there are slots.
    const double seconds = device.kind() == DeviceKind::cuda ? 300 : 27;
    const Transcriber model(checkpoint(), float32, device);
    model.transcribe(warble(seconds));
    const Stats before = stats(device);
    model.transcribe(warble(2 * seconds));
    EXPECT_GT(stats(device).launches, before.launches);
    // A batch of a new size may need a plan, and that a few bytes.
    EXPECT_LT(stats(device).bytes_in_use, before.bytes_in_use * 5 / 4);
  }
}

models::Recording recording_of(std::span<const float> samples, bool is_live = false) {
  return {[samples]() mutable {
            const std::span piece = samples.first(std::min<std::size_t>(samples.size(), 5000));
            samples = samples.subspan(piece.size());
            return piece;
          },
          is_live};
}

TEST_F(TinyWhisper, WindowsShareTheirStepsAndGiveTheTextThatTheyGiveAlone) {
  const std::vector<float> samples = warble(25);
  for (const Device device : devices()) {
    const Transcriber model(checkpoint(), float32, device);
    const std::int64_t start = stats(device).downloads;
    Transcriber::Stream stream(model);
    std::vector<Segment> alone = stream.push(samples);
    std::ranges::copy(stream.finish(), std::back_inserter(alone));
    const std::int64_t middle = stats(device).downloads;
    EXPECT_EQ(model.transcribe(samples).segments, alone) << to_string(device);
    EXPECT_LT(3 * (stats(device).downloads - middle), middle - start);
  }
}

TEST_F(TinyWhisper, WithNoMemoryForMoreSlotsOneGivesTheSameText) {
  const std::vector<float> samples = warble(25);
  const Device cpu = "cpu";
  const auto downloads_for = [&](const Transcriber& model, std::vector<Segment>& segments) {
    const std::int64_t before = stats(cpu).downloads;
    segments = model.transcribe(samples).segments;
    return stats(cpu).downloads - before;
  };
  std::vector<Segment> batched;
  const std::int64_t shared_steps = downloads_for(transcriber(), batched);

  // The limit is high enough that eight slots are tried, but other work holds all that one leaves.
  const Tensor other_work = empty({16 << 20}, float32, cpu);
  release_cached_memory(cpu);
  const Transcriber model = transcriber();
  model.transcribe(warble(1));
  set_memory_limit(reserved_bytes(cpu), cpu);
  std::vector<Segment> alone;
  std::int64_t single_steps = 0;
  EXPECT_NO_THROW(single_steps = downloads_for(model, alone));
  set_memory_limit(std::nullopt, cpu);
  EXPECT_TRUE(alone == batched);
  EXPECT_GT(single_steps, 3 * shared_steps);
  EXPECT_EQ(downloads_for(model, alone), shared_steps);
}

TEST_F(TinyWhisper, RunningOutOfMemoryMidwayLosesAndRepeatsNothing) {
  const std::vector<float> samples = warble(60);
  const Transcriber model = transcriber();
  const models::Recording recording = recording_of(samples);
  std::vector<Segment> segments;
  bool has_failed = false;
  const models::InterruptScope once([&] {
    if (!segments.empty() && !std::exchange(has_failed, true)) throw OutOfMemoryError("no room");
  });
  model.transcribe_many({&recording, 1}, [&](const models::TranscriptUpdate& update) {
    std::ranges::copy(update.segments, std::back_inserter(segments));
  });
  EXPECT_TRUE(has_failed);
  EXPECT_TRUE(segments == model.transcribe(samples).segments);

  const models::Recording again = recording_of(samples);
  int calls = 0;
  const auto fails = [&](const models::TranscriptUpdate&) {
    if (++calls == 1) throw OutOfMemoryError("the caller's own");
  };
  EXPECT_THROW(model.transcribe_many({&again, 1}, fails), OutOfMemoryError);
}

TEST_F(TinyWhisper, RecordingsComeOutInOrderAndABadOneSparesTheOthers) {
  const std::vector<float> sound = warble(30);
  std::vector<float> spoiled = sound;
  spoiled[320'000] = NAN;
  const std::vector<std::span<const float>> good{
      std::span(sound).first(20'000), sound, {}, std::span(sound).last(100'000)};
  const std::vector<models::Recording> recordings{
      recording_of(good[0]),
      recording_of(good[1]),
      recording_of(good[2]),
      recording_of(good[3], true),
      {[]() -> std::span<const float> { throw FileError("a.wav: it is empty"); }},
      recording_of(spoiled),
      recording_of(good[0])};
  const Transcriber model = transcriber();
  std::vector<models::Transcript> transcripts(1);
  std::vector<std::string> errors;
  model.transcribe_many(recordings, [&](const models::TranscriptUpdate& update) {
    ASSERT_EQ(update.recording + 1, transcripts.size());
    std::ranges::copy(update.segments, std::back_inserter(transcripts.back().segments));
    transcripts.back().language = update.language;
    if (update.is_last) transcripts.emplace_back();
    if (!update.error) return;
    errors.push_back(std::to_string(update.recording) + " " +
                     message_of<Error>([&] { std::rethrow_exception(update.error); }));
  });
  ASSERT_EQ(transcripts.size(), recordings.size() + 1);
  for (const std::size_t at : {0, 1, 2, 3, 6}) {
    const models::Transcript alone = model.transcribe(good[at % 6]);
    EXPECT_EQ(transcripts[at].segments, alone.segments) << at;
    EXPECT_EQ(transcripts[at].language, alone.language) << at;
  }
  EXPECT_EQ(errors,
            (std::vector<std::string>{"4 a.wav: it is empty",
                                      "5 transcribe: the audio is not finite at 20.00 seconds"}));
}

TEST_F(TinyWhisper, ReadingStaysNearTheTextAndStopsWhenTheCallerThrows) {
  const std::vector<float> second = warble(1);
  for (const bool is_live : {true, false}) {
    std::atomic<int> seconds_read = 0;
    const models::Recording endless{[&] {
                                      ++seconds_read;
                                      return std::span(second);
                                    },
                                    is_live};
    const auto check = [&](const models::TranscriptUpdate& update) {
      // A window is three seconds. Eight are decoded, eight are ahead, and some wait for their
      // turn.
      EXPECT_LE(seconds_read - update.seconds_done, is_live ? 4 : 120);
      if (update.seconds_done > (is_live ? 10 : 150)) throw std::runtime_error("enough");
    };
    EXPECT_THROW(transcriber().transcribe_many({&endless, 1}, check), std::runtime_error);
  }
}

TEST_F(TinyWhisper, WordsMakeUpTheirSegmentInOrder) {
  for (const Device device : devices()) {
    const Transcriber model(checkpoint(), float32, device);
    const models::Transcript transcript = model.transcribe(warble(9), {.word_timestamps = true});
    EXPECT_EQ(transcript.text(), model.transcribe(warble(9)).text());
    double time = 0;
    for (const Segment& segment : transcript.segments) {
      std::string text;
      for (const models::TimedWord& word : segment.words) {
        EXPECT_TRUE(time <= word.start && word.start <= word.end && word.end <= segment.end);
        time = word.end;
        text += word.text;
      }
      EXPECT_EQ(text, segment.text);
    }
    EXPECT_GT(time, 6);
  }
}

TEST_F(TinyWhisper, WithoutItsAlignmentHeadsAModelRefusesOnlyWordTimestamps) {
  for (const std::string heads : {"null", "[[2, 0]]", "[[0]]"}) {
    write_generation_config(folder, R"("alignment_heads": )" + heads);
    const Transcriber model = transcriber();
    EXPECT_NE(model.transcribe(warble(1)).text(), "");
    const auto with_words = [&] { model.transcribe(warble(1), {.word_timestamps = true}); };
    EXPECT_TRUE(contains(message_of<ArgumentError>(with_words), "alignment_heads"));
  }
}

TEST_F(TinyWhisper, LoadingNamesWhatItCannotTake) {
  NamedTensors weights = load(folder / "model.safetensors", "cpu");
  weights.erase("model.decoder.layers.1.encoder_attn.v_proj.bias");
  save(folder / "model.safetensors", weights);
  EXPECT_TRUE(contains(message_of<FileError>([&] { transcriber(); }), "v_proj.bias is missing"));
  write_generation_config(folder, R"("no_timestamps_token_id": 417)");
  EXPECT_TRUE(contains(message_of<FileError>([&] { transcriber(); }), "no_timestamps_token_id"));
  write_generation_config(folder, R"("num_beams": 5)");
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { transcriber(); }), "num_beams"));
  folder.write("preprocessor_config.json", R"({"sampling_rate": 8000})");
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { transcriber(); }), "sampling_rate"));
}

}  // namespace
}  // namespace tenslet::testing
