// `tenslet transcribe`, run as a user runs it, and its reading and writing.
#include <sndfile.h>

#include <algorithm>
#include <cmath>

#include <tenslet/error.hpp>

#include "audio.hpp"
#include "models/process.hpp"
#include "models/tiny_whisper.hpp"
#include "transcript_text.hpp"

namespace tenslet::testing {
namespace {

constexpr int wav = SF_FORMAT_WAV | SF_FORMAT_FLOAT;
constexpr int flac = SF_FORMAT_FLAC | SF_FORMAT_PCM_16;
constexpr int vorbis = SF_FORMAT_OGG | SF_FORMAT_VORBIS;
constexpr int opus = SF_FORMAT_OGG | SF_FORMAT_OPUS;
constexpr int mp3 = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III;

/// The sound is in the last channel alone, and so loud that the channels' mean is `samples`.
fs::path write_audio(const fs::path& path, const std::vector<float>& samples, int format = wav,
                     int rate = 16'000, int channels = 1) {
  SF_INFO info{.samplerate = rate, .channels = channels, .format = format};
  SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
  if (file == nullptr) throw std::runtime_error(sf_strerror(nullptr));
  std::vector<float> frame(channels);
  for (const float sample : samples) {
    frame.back() = sample * static_cast<float>(channels);
    sf_writef_float(file, frame.data(), 1);
  }
  sf_close(file);
  return path;
}

std::vector<float> read_audio(const fs::path& path) {
  cli::AudioFile audio(path);
  std::vector<float> samples;
  for (auto piece = audio.read(); !piece.empty(); piece = audio.read()) {
    samples.insert(samples.end(), piece.begin(), piece.end());
  }
  return samples;
}

TEST(AudioFile, EveryFormatRateAndChannelCountGivesTheSameSound) {
  struct Case {
    int format;
    int rate;
    int channels;
    double error;
  };
  const Scratch work;
  const std::vector<float> expected = warble(2.5);
  for (const auto [format, rate, channels, error] :
       {Case{wav, 16'000, 1, 1e-9}, Case{wav, 8'000, 6, 1e-3}, Case{wav, 192'000, 1, 1e-3},
        Case{flac, 44'100, 2, 1e-3}, Case{vorbis, 22'050, 2, 0.02}, Case{opus, 48'000, 1, 0.02},
        Case{mp3, 44'100, 2, 0.02}}) {
    const std::vector<float> samples =
        read_audio(write_audio(work / "SOUND", warble(2.5, rate), format, rate, channels));
    ASSERT_EQ(samples.size(), expected.size()) << std::hex << format;
    double squares = 0;
    for (std::size_t at = 0; at < samples.size(); ++at) {
      squares += std::pow(samples[at] - expected[at], 2);
    }
    EXPECT_LT(std::sqrt(squares / static_cast<double>(samples.size())), error)
        << std::hex << format;
  }
}

TEST(AudioFile, NothingIsLostToALengthThatIsGuessedOrOfOnePart) {
  const Scratch work;
  const auto encode = [&](const std::vector<float>& samples, int format, int rate, int channels) {
    return read_file(write_audio(work / "part", samples, format, rate, channels));
  };
  const auto seconds = [&](const std::string& bytes) {
    return static_cast<double>(read_audio(work.write("whole", bytes)).size()) / 16'000;
  };
  for (const int format : {vorbis, opus, mp3}) {
    const std::string joined =
        encode(warble(1, 48'000), format, 48'000, 2) + encode(warble(2), format, 16'000, 1);
    EXPECT_NEAR(seconds(joined), 3, 0.2) << std::hex << format;
  }

  // Its first frames are its largest, and without their header nothing says how many there are.
  std::vector<float> fading = warble(1);
  fading.resize(80'000);
  std::string bytes = encode(fading, mp3, 16'000, 1);
  bytes.replace(bytes.find("Xing"), 4, 4, '\0');
  EXPECT_NEAR(seconds(bytes), 5, 0.2);
  EXPECT_EQ(seconds(bytes + std::string(5000, '\0')), seconds(bytes));
  EXPECT_THROW(seconds(bytes + std::string(5000, '\0') + bytes), FileError);
}

TEST(AudioFile, AWavPastItsLimitIsRefusedAndNotCutShort) {
  const Scratch work;
  const fs::path path = write_audio(work / "long.wav", warble(1));
  fs::resize_file(path, std::uintmax_t{5} << 30);
  EXPECT_THROW(read_audio(path), FileError);
}

TEST(AudioFile, AnAbsurdLengthOrRateIsNotBelieved) {
  const Scratch work;
  std::string bytes = read_file(write_audio(work / "sound", warble(1), flac, 1'000));
  // The low 32 of the 36 bits that count its samples, and then the high four.
  bytes.replace(22, 4, 4, '\xff')[21] |= 0x0f;
  EXPECT_EQ(cli::AudioFile(work.write("endless", bytes)).seconds(), std::nullopt);
  for (const int rate : {999, 4'000'001, INT32_MAX / 4}) {
    const fs::path path = write_audio(work / "sound", warble(0.01), wav, rate);
    EXPECT_TRUE(contains(message_of<FileError>([&] { read_audio(path); }), "its rate of"));
  }
}

TEST(AudioFile, AStreamIsFoundAfterAnyLengthOfRubbish) {
  const Scratch work;
  const std::string part = read_file(write_audio(work / "part", warble(0.1), vorbis));
  for (std::size_t rubbish = 275; rubbish < 285; ++rubbish) {
    const std::string joined = std::string(part).append(rubbish, 'O').append(part);
    EXPECT_EQ(read_audio(work.write("whole", joined)).size(), 3200U) << rubbish;
  }
}

TEST(TranscriptText, WhatWasSaidStaysText) {
  const models::Segment segment{3723.45, 3724, " a\r\n\r\n2\n0 --> 1 <i>{\\b} &lt; R&D é\x1b "};
  EXPECT_EQ(cli::line_of(segment), "a 2 0 --> 1 <i>{\\b} &lt; R&D é");
  EXPECT_EQ(cli::cue_of(segment, 7),
            "7\n01:02:03,450 --> 01:02:04,000\n"
            "a 2 0 --\u2060> 1 <\u2060i>{\u2060\\\u2060b} &\u2060lt; R&D é\n\n");
}

class Transcribe : public ::testing::Test {
 protected:
  Transcribe() { write_tiny_whisper(model); }

  Outcome run(Strings arguments, const std::string& input = "") const {
    arguments.insert(arguments.begin(), {"transcribe", "--device", "cpu", "--model", model.path()});
    return Process(work, arguments, input).finish();
  }

  Scratch model;
  Scratch work;
  std::string talk = write_audio(work / "talk.wav", warble(8));
};

TEST_F(Transcribe, PrintsAndWritesWhatTheLibraryHears) {
  const models::Transcriber transcriber(models::Checkpoint(model.path()), float32, "cpu");
  std::string text;
  std::string cues;
  int count = 0;
  for (const auto& segment : transcriber.transcribe(warble(8), {.language = "de"}).segments) {
    text += segment.text + "\n";
    cues += cli::cue_of(segment, ++count);
  }
  ASSERT_GT(count, 2);

  const Outcome outcome = run({"--language", "de", talk});
  EXPECT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_EQ(outcome.out, text);
  EXPECT_TRUE(contains(outcome.err, "of 00:00:08 ("));
  EXPECT_TRUE(contains(outcome.err, "language de"));
  EXPECT_EQ(run({"-l", "de", "--format", "srt", "-"}, read_file(talk)).out, cues);
  EXPECT_EQ(run({"-l", "de", "--out", "-", talk}).out, text);
  EXPECT_EQ(run({"-l", "de", "--out", work / "talk.SRT", talk}).out, "");
  EXPECT_EQ(read_file(work / "talk.SRT"), cues);
}

TEST_F(Transcribe, ARecordingThatFailsIsNamedAndSparesTheOthersAndItsOldTranscript) {
  const std::string whole = read_file(write_audio(work / "cut.flac", warble(20), flac));
  std::vector<float> infinite = warble(8);
  infinite.back() = INFINITY;
  const Strings bad{work.write("cut.flac", whole.substr(0, whole.size() / 2)),
                    work.write("notes.mp3", "not a sound"),
                    work.write("empty.wav", ""),
                    write_audio(work / "infinite.wav", infinite),
                    write_audio(work / "slow.wav", infinite, wav, 1),
                    work / "absent.ogg",
                    model.path()};
  work.write("out/cut.txt", "old");
  Strings arguments = bad;
  arguments.insert(arguments.end(), {talk, "--json", "--out-dir", work / "out"});
  const Outcome outcome = run(arguments);
  EXPECT_EQ(outcome.code, 1);
  for (const std::string& file : bad) EXPECT_TRUE(contains(outcome.out, "\"error\":\"" + file));
  EXPECT_TRUE(contains(outcome.err, "7 of 8 recordings failed"));
  EXPECT_EQ(read_file(work / "out/talk.txt"), run({talk}).out);
  EXPECT_EQ(read_file(work / "out/cut.txt"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(work / "out"), {}), 2);
}

TEST_F(Transcribe, ARecordingWithoutSoundHasAnEmptyTranscript) {
  const Outcome outcome = run({write_audio(work / "nothing.wav", {})});
  EXPECT_EQ(outcome.code, 0);
  EXPECT_EQ(outcome.out, "");
  EXPECT_TRUE(contains(outcome.err, "no speech"));
}

TEST_F(Transcribe, AnInterruptedRecordingIsNotTakenForSilence) {
  std::string bytes = read_file(talk);
  bytes.replace(4, 4, 4, '\0');
  bytes.replace(bytes.find("data") + 4, 4, 4, '\0');
  const Outcome outcome = run({work.write("interrupted.wav", bytes)});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_TRUE(contains(outcome.err, "a length of zero"));
}

TEST_F(Transcribe, AFailureIsOneLineThatNamesItsFile) {
  const Outcome outcome =
      run({work.write("page.mp3", std::string(2000, 'x')), work.write("two\nlines.wav", "")});
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 3) << outcome.err;
  EXPECT_TRUE(contains(outcome.err, "two\\nlines.wav: cannot decode it: it is empty"));
}

TEST_F(Transcribe, RefusesAtOnceWhatWouldLoseWork) {
  const auto expect_refusal = [&](const Strings& arguments, int code, const std::string& cause) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.code, code);
    EXPECT_TRUE(contains(outcome.err, cause));
  };
  expect_refusal({talk, "--out", work / "./talk.wav"}, 2, "is one of the recordings");
  expect_refusal({"-", "--out", work / "stdin"}, 2, "is one of the recordings");
  expect_refusal({talk, work / "talk.mp3", "--out-dir", work.path()}, 2, "is also for");
  expect_refusal({talk, talk, "--format", "srt"}, 2, "--out-dir");
  expect_refusal({talk, "--language", "Klingon"}, 2, "no language 'Klingon'");
  expect_refusal({talk, "--out", work / "absent/talk.txt"}, 1, "cannot write");
}

}  // namespace
}  // namespace tenslet::testing
