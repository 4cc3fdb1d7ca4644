#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/media.hpp>

#include "media/ffmpeg_command.hpp"
#include "models/tiny_whisper.hpp"

namespace tenslet::testing {
namespace {

using media::Audio;
using media::read_audio;

/// Over the samples that both have.
double rms_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  const std::size_t count = std::min(actual.size(), expected.size());
  double squares = 0;
  for (std::size_t at = 0; at < count; ++at) squares += std::pow(actual[at] - expected[at], 2);
  return std::sqrt(squares / static_cast<double>(count));
}

/// Each channel is `samples` times its gain.
std::vector<float> spread(const std::vector<float>& samples, const std::vector<float>& gains) {
  std::vector<float> interleaved;
  for (const float sample : samples) {
    for (const float gain : gains) interleaved.push_back(sample * gain);
  }
  return interleaved;
}

double seconds_of(const Audio& audio) { return static_cast<double>(audio.samples.size()) / 16'000; }

class AudioFiles : public ::testing::Test {
 protected:
  Audio read(const std::string& bytes) const { return read_audio(work.write("sound", bytes)); }
  std::string bytes_of(const std::string& name) const { return read_file(work / name); }

  /// `outputs` are ffmpeg's options and files, for a warble of that length.
  void encode(double seconds, const std::string& outputs) const {
    work.write("source.wav", wav_of(warble(seconds, 48'000), 48'000));
    ffmpeg(work, "-i source.wav " + outputs);
  }

  Scratch work;
};

TEST_F(AudioFiles, EveryRateAndChannelCountGivesTheSameSound) {
  const std::vector<float> expected = warble(2.5);
  EXPECT_EQ(read(wav_of(expected)).samples, expected);
  for (const auto& [rate, channels] : {std::pair{8'000, 6}, {192'000, 1}, {44'100, 2}}) {
    std::vector<float> gains(channels);
    gains.back() = static_cast<float>(channels);
    const Audio audio = read(wav_of(spread(warble(2.5, rate), gains), rate, channels));
    EXPECT_EQ(audio.samples.size(), expected.size()) << rate;
    EXPECT_LT(rms_error(audio.samples, expected), 1e-3) << rate;
  }
  const fs::path path = work.write("sound", wav_of(expected));
  EXPECT_LT(rms_error(read_audio(path, 24'000).samples, warble(2.5, 24'000)), 1e-3);
  EXPECT_THROW(read_audio(path, 0), ArgumentError);
}

TEST_F(AudioFiles, EveryFormatGivesTheSameSoundWhateverItsName) {
  encode(2.5,
         "-f lavfi -i color=s=16x16:r=5:d=4 -map 0 -ar 44100 a.flac -map 0 -c:a flac flac.ogg "
         "-map 0 -c:a alac alac.m4a -map 0 a.aiff -map 0 a.au -map 0 a.caf -map 0 a.w64 "
         "-map 0 -rf64 always rf64.wav -map 0 -ar 22050 -q:a 6 vorbis.ogg -map 0 a.opus "
         "-map 0 -ar 44100 -b:a 128k a.mp3 -map 0 -b:a 192k a.m4a "
         "-map 0 -map 1 -c:v mpeg4 -b:a 192k a.mp4 -map 0 -map 1 -c:v libvpx a.webm");
  const std::vector<float> expected = warble(2.5);
  const auto expect_same = [&](const std::string& name, double error, std::size_t padding) {
    const Audio audio = read(bytes_of(name));
    EXPECT_GE(audio.samples.size(), expected.size()) << name;
    EXPECT_LE(audio.samples.size(), expected.size() + padding) << name;
    EXPECT_LT(rms_error(audio.samples, expected), error) << name;
    EXPECT_EQ(audio.warning, "") << name;
  };
  for (const char* name :
       {"a.flac", "flac.ogg", "alac.m4a", "a.aiff", "a.au", "a.caf", "a.w64", "rf64.wav"}) {
    expect_same(name, 1e-3, 0);
  }
  for (const char* name : {"vorbis.ogg", "a.opus", "a.mp3", "a.webm"}) expect_same(name, 0.02, 0);
  // AAC fills its last frame.
  for (const char* name : {"a.m4a", "a.mp4"}) expect_same(name, 0.02, 1024 / 3);
}

TEST_F(AudioFiles, ABigEndianWavGivesTheSameSound) {
  std::string bytes = wav_of(warble(1)).replace(0, 4, "RIFX");
  const auto reverse = [&](int at, int count) {
    std::reverse(bytes.begin() + at, bytes.begin() + at + count);
  };
  for (const int at : {4, 16, 24, 28}) reverse(at, 4);
  for (const int at : {20, 22, 32, 34}) reverse(at, 2);
  for (int at = 40; at < std::ssize(bytes); at += 4) reverse(at, 4);
  EXPECT_EQ(read(bytes).samples, warble(1));
}

TEST_F(AudioFiles, AnInvertedChannelCancelsNothing) {
  const std::vector<float> sound = warble(2);
  for (const std::vector<float>& gains :
       {std::vector{1.0F, -1.0F}, {1.2F, -0.8F}, {0, 2, -2, 0}, {1, 1, -1, -1, 1, -1}}) {
    const Audio audio = read(wav_of(spread(sound, gains), 16'000, static_cast<int>(gains.size())));
    EXPECT_LT(rms_error(audio.samples, sound), 1e-6) << gains.size();
  }

  // A loud opening that is wired properly does not decide for the rest.
  std::vector<float> joined = spread(sound, {2, 2});
  std::ranges::copy(spread(sound, {1, -1}), std::back_inserter(joined));
  const std::vector<float> mixed = read(wav_of(joined, 16'000, 2)).samples;
  EXPECT_TRUE(std::equal(sound.begin() + 16'000, sound.end(), mixed.begin() + 48'000));
}

TEST_F(AudioFiles, UnrelatedChannelsGiveTheirMean) {
  std::mt19937 random(0);
  std::normal_distribution<float> noise(0, 0.1F);
  std::vector<float> interleaved;
  std::vector<float> mean;
  for (const float left : warble(3)) {
    interleaved.insert(interleaved.end(), {left, noise(random)});
    mean.push_back((left + interleaved.back()) / 2);
  }
  EXPECT_EQ(read(wav_of(interleaved, 16'000, 2)).samples, mean);
}

TEST_F(AudioFiles, AVideosSoundKeepsItsPlaceInTime) {
  work.write("source.wav", wav_of(warble(1)));
  ffmpeg(work,
         "-f lavfi -i color=s=16x16:r=5:d=5 -itsoffset 3.5 -i source.wav -c:v mpeg4 "
         "-c:a flac late.mkv -an -c:v mpeg4 mute.mp4");
  std::vector<float> expected(56'000);
  std::ranges::copy(warble(1), std::back_inserter(expected));
  const Audio audio = read(bytes_of("late.mkv"));
  EXPECT_EQ(audio.samples.size(), expected.size());
  EXPECT_LT(rms_error(audio.samples, expected), 1e-4);
  EXPECT_EQ(audio.warning, "");
  EXPECT_TRUE(contains(message_of<FileError>([&] { read(bytes_of("mute.mp4")); }), "has no sound"));
}

TEST_F(AudioFiles, OneThatIsCutShortIsReadAndSaysWhereItEnds) {
  encode(8,
         "a.wav -rf64 always rf64.wav a.w64 a.aiff a.au a.flac a.ogg a.opus a.mp3 "
         "-write_xing 0 bare.mp3 a.aac -movflags faststart a.m4a a.webm a.avi a.ts -ar 44100 a.flv "
         "late-index.m4a");
  for (const char* name :
       {"a.wav", "rf64.wav", "a.w64", "a.aiff", "a.au", "a.flac", "a.ogg", "a.opus", "a.mp3",
        "bare.mp3", "a.aac", "a.m4a", "a.webm", "a.avi", "a.ts", "a.flv"}) {
    const std::string whole = bytes_of(name);
    EXPECT_EQ(read(whole).warning, "") << name;
    for (const double share : {0.41, 0.97}) {
      const auto length = static_cast<std::size_t>(share * static_cast<double>(whole.size()));
      const Audio audio = read(whole.substr(0, length | 1));
      EXPECT_NEAR(seconds_of(audio), 8 * share, 1.5) << name;
      const std::string start = (work / "sound: it is cut short, and ends at ").string();
      ASSERT_TRUE(audio.warning.starts_with(start)) << name << " " << share << audio.warning;
      EXPECT_NEAR(std::stod(audio.warning.substr(start.size())), seconds_of(audio), 0.06) << name;
    }
  }
  const std::string half = bytes_of("late-index.m4a").substr(0, 20'000);
  EXPECT_TRUE(contains(message_of<FileError>([&] { read(half); }), "damaged or cut short"));
}

TEST_F(AudioFiles, DamageInTheMiddleIsSkippedAndReported) {
  encode(8, "a.flac a.ogg a.mp3");
  for (const char* name : {"a.flac", "a.ogg", "a.mp3"}) {
    std::string bytes = bytes_of(name);
    const Audio audio = read(bytes.replace(bytes.size() / 2, 600, 600, 'x'));
    EXPECT_NEAR(seconds_of(audio), 8, 0.3) << name;
    EXPECT_TRUE(contains(audio.warning, "it is damaged near")) << name;
  }
}

TEST_F(AudioFiles, AWavWhoseLengthIsStaleOrWasNeverFilledInIsReadWhole) {
  const std::vector<float> sound = warble(1);
  for (const std::uint32_t length :
       {0U, 4000U, 0x7ffff000U, 0x7fffffffU, 0x80000000U, 0xffffffffU}) {
    std::string bytes = wav_of(sound);
    for (const int at : {4, 40}) bytes.replace(at, 4, reinterpret_cast<const char*>(&length), 4);
    const Audio audio = read(bytes);
    EXPECT_EQ(audio.samples, sound) << length;
    EXPECT_EQ(audio.warning, "") << length;
  }
}

TEST_F(AudioFiles, WhatFollowsTheStatedEndIsReadOrReportedUnlessItIsATag) {
  using namespace std::string_literals;
  const std::vector<float> sound = warble(1);
  for (const std::string& tag : {"LIST\4\0\0\0INFO"s, "TAG" + std::string(125, ' ')}) {
    const Audio audio = read(wav_of(sound) + tag);
    EXPECT_EQ(audio.samples, sound);
    EXPECT_EQ(audio.warning, "");
  }
  encode(2, "a.wav a.flac a.aiff a.w64");
  for (const std::string& joined :
       {bytes_of("a.wav") + wav_of(warble(2)), bytes_of("a.flac") + bytes_of("a.flac")}) {
    EXPECT_NEAR(seconds_of(read(joined)), 4, 0.01);
  }
  for (const char* name : {"a.aiff", "a.w64"}) {
    EXPECT_TRUE(contains(read(bytes_of(name) + bytes_of(name)).warning, "only to 2.0 seconds"));
  }
}

TEST_F(AudioFiles, AnOggThatIsCutBetweenTwoPagesSaysSo) {
  encode(4, "a.ogg");
  const std::string whole = bytes_of("a.ogg");
  EXPECT_TRUE(contains(read(whole.substr(0, whole.rfind("OggS"))).warning, "it is cut short"));
}

TEST_F(AudioFiles, NothingIsLostToALengthThatIsGuessedOrOfOnePart) {
  encode(2,
         "-ac 2 a.ogg -ar 16000 b.ogg -ac 2 a.opus b.opus -ac 2 a.mp3 -ar 16000 b.mp3 "
         "-af apad=whole_dur=5 -q:a 2 -write_xing 0 fading.mp3");
  for (const auto& [first, second] : {std::pair{"a.ogg", "b.ogg"},
                                      {"a.opus", "b.opus"},
                                      {"a.opus", "b.ogg"},
                                      {"a.mp3", "b.mp3"}}) {
    const Audio audio = read(bytes_of(first) + bytes_of(second));
    EXPECT_NEAR(seconds_of(audio), 4, 0.2) << first;
    EXPECT_EQ(audio.warning, "") << first;
  }

  // Its first frames are its largest, and nothing says how many there are.
  const std::string fading = bytes_of("fading.mp3");
  const std::string zeros(5000, '\0');
  EXPECT_NEAR(seconds_of(read(fading)), 5, 0.2);
  EXPECT_EQ(read(fading + zeros).samples, read(fading).samples);
  EXPECT_EQ(read(fading + zeros).warning, "");
  EXPECT_EQ(read(fading + "TAG" + std::string(125, ' ')).warning, "");
  EXPECT_NEAR(seconds_of(read(fading + zeros + fading)), 10, 0.2);
}

TEST_F(AudioFiles, AStreamIsFoundAfterAnyLengthOfRubbish) {
  encode(0.1, "-ar 16000 a.opus");
  const std::string part = bytes_of("a.opus");
  for (std::size_t rubbish = 275; rubbish < 285; ++rubbish) {
    EXPECT_EQ(read(std::string(part).append(rubbish, 'O').append(part)).samples.size(), 3200U);
  }
}

TEST_F(AudioFiles, AWavPastItsLimitIsRefusedAndNotCutShort) {
  const fs::path path = work.write("long.wav", wav_of(warble(1)));
  fs::resize_file(path, std::uintmax_t{5} << 30);
  EXPECT_TRUE(contains(message_of<FileError>([&] { read_audio(path); }), "limit of 4 GiB"));
}

TEST_F(AudioFiles, AnAbsurdLengthOrRateIsNotBelieved) {
  encode(1, "-ar 1000 a.flac");
  std::string bytes = bytes_of("a.flac");
  // The low 32 of the 36 bits that count its samples, and then the high four.
  bytes.replace(22, 4, 4, '\xff')[21] |= 0x0f;
  EXPECT_EQ(media::open_audio(work.write("endless", bytes))->seconds(), std::nullopt);
  for (const int rate : {999, 4'000'001, INT32_MAX / 4}) {
    EXPECT_TRUE(
        contains(message_of<FileError>([&] { read(wav_of(warble(0.01), rate)); }), "its rate of"));
  }
}

}  // namespace
}  // namespace tenslet::testing
